package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
)

// event is one line of watch.
type event struct {
	Time   string `json:"time"`
	Kind   string `json:"kind"`
	Cache  *text  `json:"cache,omitempty"`
	Key    *text  `json:"key,omitempty"`
	Tag    *text  `json:"tag,omitempty"`
	Second bool   `json:"second,omitempty"`
	Missed int64  `json:"missed,omitempty"`
}

func (e event) String() string {
	words := []string{e.Time, e.Kind}
	for _, t := range []*text{e.Cache, e.Key, e.Tag} {
		if t != nil {
			words = append(words, t.String())
		}
	}
	if e.Second {
		words = append(words, "(second delete)")
	}
	if e.Missed > 0 {
		words = append(words, fmt.Sprintf("(messages missed: %d)", e.Missed))
	}
	return strings.Join(words, " ")
}

func (a *app) watchCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "watch",
		Short:   "Print invalidations as they happen, until interrupted",
		Example: "  tiercache -n shop watch --json",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.watch(cmd.Context()) },
	}
}

func (a *app) watch(ctx context.Context) error {
	l, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, fail := context.WithCancelCause(interrupted)
	defer fail(nil)
	unanswered := time.AfterFunc(a.timeout, func() { fail(redisx.ErrTimeout) })

	emit := func(e event) {
		e.Time = time.Now().UTC().Format(timeLayout)
		if err := a.print(e, e.String()+"\n"); err != nil {
			fail(err)
		}
	}
	last, connected := map[*remote.Partition]remote.Position{}, false
	subscription := l.store.Subscribe(func(m remote.Message) {
		for _, r := range m.Records {
			for _, e := range eventsOf(r, last[r.Partition]) {
				emit(e)
			}
			last[r.Partition] = r.Position
		}
	}, func(err error) {
		switch first := unanswered.Stop(); {
		case err == nil:
			emit(event{Kind: "subscribed"})
		case first:
			fail(fmt.Errorf("cannot subscribe; try doctor: %w", err))
		case connected:
			emit(event{Kind: "disconnected"})
		}
		connected = err == nil
	})
	defer subscription.Close()
	if <-ctx.Done(); interrupted.Err() != nil {
		return nil
	}
	return context.Cause(ctx)
}

func eventsOf(r *remote.Record, previous remote.Position) (events []event) {
	if missed := r.Seq - previous.Seq - 1; r.Epoch == previous.Epoch && missed > 0 {
		events = append(events, event{Kind: "gap", Missed: missed})
	}
	if len(r.Items) == 0 || previous.Epoch != "" && r.Epoch != previous.Epoch {
		events = append(events, event{Kind: "epoch"})
	}
	for _, item := range r.Items {
		e := event{Second: item.Second}
		switch item.Kind {
		case remote.OneKey:
			cache, key, _ := strings.Cut(item.Name, ":")
			e.Kind, e.Cache, e.Key = "key", cacheName(cache), new(text(key))
		case remote.OneTag:
			e.Kind, e.Tag = "tag", new(text(item.Name))
		case remote.OneCache:
			e.Kind, e.Cache = "clear", cacheName(item.Name)
		case remote.EveryTag:
			e.Kind = "all-tags"
		}
		// All but keys go to every partition, and once is enough to show.
		if item.Kind == remote.OneKey || r.Partition.Index == 0 {
			events = append(events, e)
		}
	}
	return events
}

// cacheName undoes the escaping that names have in messages.
func cacheName(escaped string) *text {
	if name, err := url.QueryUnescape(escaped); err == nil {
		return new(text(name))
	}
	return new(text(escaped))
}
