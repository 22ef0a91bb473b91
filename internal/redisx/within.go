package redisx

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrTimeout is the error of a call that Redis did not answer in time.
var ErrTimeout = errors.New("no reply from Redis in time")

// errGaveUp is in the error of a wait that ended without its outcome.
var errGaveUp = errors.New("gave up waiting")

// errInterrupted is the error of a wait whose caller has left.
var errInterrupted = fmt.Errorf("%w: %w", errGaveUp, context.Canceled)

// Within runs a call of go-redis that is not on a Link, and waits for it no longer
// than timeout or ctx allow. One that is given up on must not share memory with its caller.
func Within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	value, outcome := new(T), make(chan error, 1)
	go func() {
		var err error
		*value, err = call(ctx)
		outcome <- err
	}()
	if err := wait(outcome, ctx.Done(), timeout); err != nil {
		return *new(T), err
	}
	return *value, nil
}

// waitSteps is how many steps a wait counts. In a process that is short of CPU each
// takes longer, as does the work that is waited for, so the timeout stretches with it.
const waitSteps = 16

// wait returns what outcome brings, unless stop or the timeout comes first.
func wait(outcome <-chan error, stop <-chan struct{}, timeout time.Duration) error {
	steps := time.NewTicker(timeout/waitSteps + 1)
	defer steps.Stop()
	for range waitSteps {
		select {
		case err := <-outcome:
			return err
		case <-stop:
			return errInterrupted
		case <-steps.C:
		}
	}
	return fmt.Errorf("%w: %w", errGaveUp, ErrTimeout)
}
