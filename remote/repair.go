package remote

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// The search for the fork looks this far back at first, and then farther.
const firstDepth, depthFactor, lastDepth = 128, 16, 32768

// replayItems is how many invalidations, or notes of them, go into one script.
const replayItems = 256

// repairedKey is a hash of the lost records that some node has sent again, as
// "<nonce> <previous nonce>" by sequence number. It spares the other nodes the
// work, and joins up what each of them remembers.
func (p *Partition) repairedKey() string { return p.prefix + "repaired" }

// stretch is a part of the log as the master has it, beside what it has lost there.
type stretch struct {
	from     int64
	nonces   []string          // the master's
	previous map[string]string // the nonce before each lost one that is known
	unsent   []lostRecord
	texts    map[string]bool // of the lost records that this node remembers
}

type lostRecord struct {
	*Record
	learned mono.Time
}

// repair sends the lost records again. It succeeds if they, with those that
// other nodes have sent, lead back from each claim to a record that the master has.
func (r *rollback) repair(claims []claim) error {
	top := slices.MaxFunc(claims, func(a, b claim) int { return cmp.Compare(a.Seq, b.Seq) }).Seq
	for depth := int64(firstDepth); ; depth *= depthFactor {
		s, err := r.readStretch(max(top-depth, r.first), top+firstDepth) // it may have heard of later records out of turn
		if err != nil {
			return err
		}
		forks, complete, deeper := s.forks(claims)
		// Behind a gap the node may remember more, which it must not keep to itself.
		if (deeper || !complete && r.history.reachesBelow(s.from)) && s.from > r.first && depth < lastDepth {
			continue
		}
		r.tags.forget()
		r.witness.rewind(r.head)
		if err := r.replay(s.unsent); err != nil {
			return err
		}
		if r.history.markSent(s.texts); !complete {
			return errUnrepaired
		}
		r.history.setForks(forks)
		return nil
	}
}

func (r *rollback) readStretch(from, to int64) (*stretch, error) {
	memories := r.history.since(from)
	var cmds []redis.Cmder
	for start := from; start <= to; start += fieldsPerCommand {
		nonces, notes := []any{"hmget", r.stateKey}, []any{"hmget", r.repairedKey()}
		for seq := start; seq <= min(to, start+fieldsPerCommand-1); seq++ {
			nonces, notes = append(nonces, "n:"+strconv.FormatInt(seq, 10)), append(notes, seq)
		}
		cmds = append(cmds, redis.NewStringSliceCmd(background, nonces...), redis.NewStringSliceCmd(background, notes...))
	}
	r.trip.Send(cmds...)
	s := &stretch{from: from, previous: map[string]string{}, texts: map[string]bool{}}
	for pair := range slices.Chunk(cmds, 2) {
		if err := cmp.Or(pair[0].Err(), pair[1].Err()); err != nil {
			return nil, unlessKeyRefused(err)
		}
		s.nonces = append(s.nonces, pair[0].(*redis.StringSliceCmd).Val()...)
		for _, note := range pair[1].(*redis.StringSliceCmd).Val() {
			nonce, previous, _ := strings.Cut(note, " ")
			s.previous[nonce] = previous
		}
	}
	if int64(len(s.nonces)) != to-from+1 {
		return nil, redisx.ErrBadReply
	}
	for _, m := range memories {
		parsed, _ := r.store.namespace.ParseMessage(m.text)
		for _, record := range parsed.Records {
			if record.Epoch != r.head.Epoch || record.Seq > to || s.nonces[record.Seq-from] == record.Nonce {
				continue
			}
			if !m.sent && s.previous[record.Nonce] == "" {
				s.unsent = append(s.unsent, lostRecord{record, m.learned})
			}
			s.previous[record.Nonce], s.texts[m.text] = record.Previous, true
		}
	}
	return s, nil
}

// forks follows each claim back to the last record that the master has. It
// reports whether all got there, and whether some left the stretch on the way.
func (s *stretch) forks(claims []claim) (forks map[string]Position, complete, deeper bool) {
	forks, complete = map[string]Position{}, true
	for _, c := range claims {
		var lost []string
		at := c.Position
		for ; at.Seq >= s.from && at.Nonce != "" && at.Nonce != s.nonces[at.Seq-s.from]; at.Seq-- {
			lost, at.Nonce = append(lost, at.Nonce), s.previous[at.Nonce]
		}
		complete, deeper = complete && at.Seq >= s.from && at.Nonce != "", deeper || at.Seq < s.from
		for _, nonce := range lost {
			forks[nonce] = at
		}
	}
	return forks, complete, deeper
}

// replay invalidates what the records name, for the rest of their delay, and then notes that in Redis.
func (r *rollback) replay(records []lostRecord) error {
	now, invs := mono.Now(), map[Item]*Invalidation{}
	var notes []any
	for _, record := range records {
		for _, item := range record.Items {
			if invs[item] = (&Invalidation{Item: item}); !item.Second {
				invs[item].Delay = max(0, r.store.delay(item.Target)-now.Sub(record.learned))
			}
		}
		notes = append(notes, record.Seq, record.Nonce+" "+record.Previous)
	}
	for some := range slices.Chunk(slices.Collect(maps.Values(invs)), replayItems) {
		sh := share{store: r.store, trip: r.trip, Partition: r.Partition, invalidations: invalidations{invs: some, replays: true}}
		r.trip.Send(sh.invalidateCommand(nil)...)
		sh.sent, sh.received = r.trip.Sent, r.trip.Received
		if err := sh.readInvalidations(); err != nil {
			return unlessKeyRefused(err)
		}
	}
	for some := range slices.Chunk(notes, 2*replayItems) {
		if err := r.conclude("", some...); err != nil {
			return unlessKeyRefused(err)
		}
	}
	if len(records) > 0 {
		r.store.faults.logger.Warn("tiercache: Redis lost invalidations, as in a failover, and this node has sent them again", "partition", r.Index, "invalidations", len(invs))
	}
	return nil
}

// unlessKeyRefused gives a repair up if Redis will never take it.
func unlessKeyRefused(err error) error {
	if blamesKeys(err) || redis.HasErrorPrefix(err, "WRONGTYPE") {
		return errBeyondHelp
	}
	return err
}
