package faults_test

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// childNode is a node in a process of its own. Its arguments are the server's
// address and perhaps "WaitForPeers". Each line of input is a command, a row,
// and the version that a loader would find.
func childNode(args []string) error {
	nodeOpts, opts := tiered.NodeOptions{Logger: slog.New(slog.DiscardHandler)}, options{Tags: tagsOf}
	patient(&nodeOpts, &opts)
	opts.WaitForPeers = slices.Contains(args, "WaitForPeers")
	n, err := tiered.NewNode(redis.NewClient(&redis.Options{Addr: args[0]}), namespace, nodeOpts)
	if err != nil {
		return err
	}
	rows, err := tiered.New(n, "rows", opts)
	input := bufio.NewScanner(os.Stdin)
	stall := func(context.Context) error {
		fmt.Println("stalled")
		input.Scan()
		return nil
	}
	for err == nil && input.Scan() {
		var command string
		var id, version int
		if _, err := fmt.Sscan(input.Text(), &command, &id, &version); err != nil {
			return err
		}
		switch command {
		case "get":
			version, err = rows.Get(ctx, id, func(context.Context, int) (int, error) { return version, nil })
		case "stall-in-load":
			version, err = rows.Get(ctx, id, func(ctx context.Context, _ int) (int, error) { return version, stall(ctx) })
		case "stall-in-update":
			err = n.Update(ctx, stall, rows.Keys(id), tiered.Tags(tagOf(id+1)))
		case "stall-in-clear":
			err = n.Update(ctx, stall, rows.All())
		case "delete":
			err = n.Delete(ctx, rows.Keys(id), tiered.Tags(tagOf(id+1)))
		}
		fmt.Println(version)
	}
	return err
}

func ask(child *redistest.Child, command, answer string) {
	child.Send(command)
	child.Expect(answer)
}

func TestAnotherNodeLoadsAfterTheLeaseHolderIsKilled(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	n := w.beside(t, patient)
	holder := redistest.StartChild(t, "node", w.server.Addr)
	ask(holder, "stall-in-load 1 1", "stalled")
	done := background(func() error { _, err := n.rows.Get(ctx, 1, n.load); return err })

	time.Sleep(takeoverTime)
	equal(t, "loads while the holder lives", n.rows.Stats().Loads, 0)
	holder.Kill()
	within(t, takeoverTime, "the takeover", func() bool { return len(done) > 0 })
	must(t, <-done)
	equal(t, "loads", n.rows.Stats().Loads, 1)
	equal(t, "the row in Redis", w.beside(t, patient).cached(1), 1)
}

func TestAKilledWriterLeavesNothingStaleBeyondTheSettlingTime(t *testing.T) {
	each(t, map[string]struct{ command, answer string }{
		"in Update":          {"stall-in-update 1 0", "stalled"},
		"in Update of all":   {"stall-in-clear 0 0", "stalled"},
		"right after Delete": {"delete 1 0", "0"},
	}, func(t *testing.T, c struct{ command, answer string }) {
		w := newNetwork(t)
		reader := w.beside(t)
		writer := redistest.StartChild(t, "node", w.server.Addr)
		ask(writer, "get 0 1", "1")
		began := time.Now()
		ask(writer, c.command, c.answer)
		if c.answer == "stalled" {
			time.Sleep(settlingTime * 3 / 2) // a transaction that outlasts its first delete
		}
		// The rows are read before the commit, or from a replica that lacks it.
		reader.expectCurrent("before the commit", 1, 2)
		writer.Kill()
		if c.answer != "stalled" && time.Since(began) > settlingTime {
			t.Skip("the machine stalled, so the reads may have begun after the settling time")
		}
		w.db.write(1)
		w.db.write(2)
		time.Sleep(settlingTime + 10*time.Millisecond)
		reader.expectCurrent("after the settling time", 1, 2)
		w.beside(t).expectCurrent("on a new node", 1, 2)
	})
}

func TestAPausedReadersFirstReadIsNotOld(t *testing.T) {
	each(t, invalidations, func(t *testing.T, invalidate invalidation) {
		w := newNetwork(t)
		writer := w.beside(t, noSecondDelete)
		reader := redistest.StartChild(t, "node", w.Addr)
		ask(reader, "get 1 1", "1")
		ask(reader, "get 1 0", "1")
		reader.Pause()
		w.Blackhole(redistest.Subscribers) // no message can win the race with the read
		writer.change(1, invalidate)
		time.Sleep(maxStaleness)
		reader.Send("get 1 2")
		reader.Resume()
		reader.Expect("2")
	})
}

func TestAPausedLoaderStoresNothingOld(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	writer := w.beside(t, noSecondDelete)
	loader := redistest.StartChild(t, "node", w.Addr)
	ask(loader, "stall-in-load 1 1", "stalled")
	loader.Pause()
	w.Blackhole(redistest.Subscribers)
	writer.change(1, byDelete)
	time.Sleep(maxStaleness)
	loader.Resume()
	ask(loader, "go on", "1") // this read began before the write
	ask(loader, "get 1 2", "2")
	writer.expectCurrent("on the writer", 1)
}
