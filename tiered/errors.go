package tiered

import (
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/invalidate"
)

var (
	// ErrNotFound says that a row does not exist. A loader returns it, or
	// Options.NotFoundErr, to have that cached. The caller's error matches both,
	// and the loader's own.
	ErrNotFound = errors.New("tiercache: not found")

	// ErrDeferred says that an invalidation holds on this node but is not known
	// to hold on the others. It is retried until Redis takes it; there is no
	// need to repeat the call.
	ErrDeferred = invalidate.ErrDeferred

	// ErrClosed is the error of a call on a closed node or cache.
	ErrClosed = invalidate.ErrClosed

	// ErrTooLarge says that Set was given a value above Options.MaxValueBytes.
	// The key is invalidated all the same.
	ErrTooLarge = errors.New("tiercache: the value is larger than MaxValueBytes")

	// ErrOverloaded says that a load could not end within Options.LoadTimeout,
	// because of the 10,000 or more that already wait for one of Options.MaxLoads places.
	ErrOverloaded = errors.New("tiercache: too many loads are waiting; shed load or raise MaxLoads")

	errAbsent      = errors.New("tiercache: not cached")
	errNoLoader    = errors.New("tiercache: the loader is nil; to read without loading use GetIfPresent")
	errReentered   = errors.New("tiercache: a loader asked for a key that it is itself loading")
	errSharedText  = errors.New("UnmarshalText does not give this key back from its MarshalText, so it could share an entry with another key")
	errDiscarded   = errors.New("tiercache: the load was thrown away, since it needed something of a call that had returned")
	errAbandoned   = errors.New("tiercache: the load was dropped, since all of its callers had left")
	errUnaskedKeys = errors.New("the batch loader returned keys that were not asked for, so those that it left out may exist")
	errGoexit      = errors.New("runtime.Goexit was called")
)

// PanicError is the error of every caller whose loader panicked.
type PanicError struct {
	// Value is what the loader panicked with.
	Value any
	// Stack is the loader's stack at the panic.
	Stack []byte
}

// Error returns the panic's value and stack.
func (e *PanicError) Error() string {
	return fmt.Sprintf("tiercache: the loader panicked: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns the panic's value, if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}
