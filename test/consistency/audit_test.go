package consistency

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

const (
	auditedName = "audited"
	auditedRows = 6
	// forgottenKey is changed with no invalidation, and the other keys always with one.
	forgottenKey = 0
	// auditMemory is how long the writes that could explain an alarm are kept.
	auditMemory = 20 * time.Second
)

// newAuditedTable has a replica that lags. Its cache holds bare versions, so that two loads of one are equal.
func newAuditedTable(delay time.Duration) *table {
	t := &table{name: auditedName, lags: true, options: tiered.Options[int, value]{DoubleDeleteDelay: delay}}
	for key := range auditedRows {
		t.rows = append(t.rows, &row{table: t, key: key, states: []state{{version: 1, exists: true}}})
	}
	return t
}

func (r *run) readAudited(n *node, key int) int {
	version, err := n.audited.Get(context.Background(), key, func(_ context.Context, key int) (int, error) {
		v, _, _ := r.audited.rows[key].query(n.id, now())
		return v.Version, nil
	})
	if r.operations.Add(1); err != nil {
		r.violated(readsOutliveRedis, "node %d failed to read %s/%d: %v", n.id, auditedName, key, err)
	}
	return version
}

// useAudited reads, and now and then writes as a correct service does.
func (r *run) useAudited(n *node, rng *rand.Rand) {
	key := rng.IntN(auditedRows)
	r.readAudited(n, key)
	rest(r.timing.staleness / 40)
	if key == forgottenKey || rng.IntN(40) != 0 {
		return
	}
	r.writing.RLock()
	defer r.writing.RUnlock()
	changed, w := r.audited.rows[key], n.beginWrite("Delete of an audited row")
	changed.record(w, byKey, now(), now()-auditMemory)
	changed.commit(func(bool) bool { return true })
	time.Sleep(upTo(rng, r.timing.staleness/8))
	err := n.audited.Delete(context.Background(), key)
	n.endWrite(w, err, err == nil)
	r.count(w.call)
}

// forgetWrite holds that an audit finds a write that nobody announced, and repairs it on every node.
func (r *run) forgetWrite() {
	forgotten := r.audited.rows[forgottenKey]
	version := forgotten.commit(func(bool) bool { return true }).version
	for _, n := range r.nodes[:workers] {
		r.await(truthfulAudit, func() string {
			if got := r.readAudited(n, forgottenKey); got != version {
				return fmt.Sprintf("node %d has version %d of %v, and the truth is %d", n.id, got, forgotten, version)
			}
			return ""
		})
	}
}

// judgeAlarm takes a mismatch that an audit has logged. The value was truly old only
// if a write was forgotten, or a fault kept one from Redis or took it away again.
func (r *run) judgeAlarm(node int, text string) {
	key, _ := strconv.Atoi(text)
	if key == forgottenKey {
		r.count("forgotten writes that an audit found")
		return
	}
	of := r.audited.rows[key]
	of.mu.Lock()
	defer of.mu.Unlock()
	for _, m := range of.marks {
		restored, unsettled := r.judge.losses.effectOn(m.write, of.table.delay())
		if taken := m.taken.get(); max(taken, restored) > now()-auditMemory && (restored != 0 || unsettled || taken-m.cut > r.timing.staleness/2) {
			return
		}
	}
	r.violated(truthfulAudit, "node %d raised a false alarm for %v at %v\n%s", node, of, now(), of.history(nil))
}
