package tiered

import (
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	digestBytes = 8
	maxDigests  = 16
)

// notFoundError is the error for a row that does not exist. It matches the
// loader's own error, such as pgx.ErrNoRows, also on a node that never ran the
// loader. An error cannot be stored, so the entry holds digests in its place.
type notFoundError struct {
	*notFoundMeaning
	digests string // of the loader's error and those that it wraps, if there was one
}

// notFoundMeaning is what a cache takes for "not found".
type notFoundMeaning struct {
	meaning error            // Options.NotFoundErr
	test    func(error) bool // Options.IsNotFound
}

// accepts takes a test that panics for a no: As tries it on errors that no program would make.
func (m *notFoundMeaning) accepts(err error) bool {
	defer func() { _ = recover() }()
	return m.test != nil && m.test(err)
}

// As gives the zero value of an error type that Options.IsNotFound accepts. So a
// test by type, such as ent.IsNotFound, holds for this error as it did for the loader's.
func (e *notFoundError) As(target any) bool {
	into := reflect.ValueOf(target).Elem()
	zero := reflect.Zero(into.Type())
	if into.Kind() == reflect.Pointer {
		zero = reflect.New(into.Type().Elem()).Convert(into.Type())
	}
	err, ok := zero.Interface().(error)
	if ok = ok && e.accepts(err) && !errors.As(e.meaning, target); ok {
		into.Set(zero)
	}
	return ok
}

func (e *notFoundError) Error() string {
	if e.test != nil && e.meaning == sql.ErrNoRows { //nolint:errorlint // the default, which is hardly what the loader met
		return ErrNotFound.Error()
	}
	return ErrNotFound.Error() + ": " + e.meaning.Error()
}

func (e *notFoundError) Unwrap() []error { return []error{ErrNotFound, e.meaning} }

func (e *notFoundError) Is(target error) bool {
	if e.digests == "" {
		// A batch loader or a guard gave no error, so any that means "not found" will do.
		return errors.Is(target, e.meaning) || errors.Is(target, ErrNotFound)
	}
	want := appendDigest(nil, target)
	for digest := range slices.Chunk([]byte(e.digests), digestBytes) {
		if slices.Equal(digest, want) {
			return true
		}
	}
	return false
}

func isNotFound(err error) bool {
	_, ok := err.(*notFoundError) //nolint:errorlint // one that is wrapped is some loader's failure
	return ok
}

// appendDigests puts the innermost errors first, since those are the ones that programs test for.
func appendDigests(digests []byte, err error) []byte {
	switch err := err.(type) { //nolint:errorlint // this walks the chain
	case nil:
		return digests
	case *notFoundError: // from another cache
		digests = append(digests, err.digests...)
		return digests[:min(len(digests), maxDigests*digestBytes)]
	case interface{ Unwrap() error }:
		digests = appendDigests(digests, err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			digests = appendDigests(digests, inner)
		}
	}
	if len(digests) >= maxDigests*digestBytes {
		return digests
	}
	return appendDigest(digests, err)
}

func appendDigest(digests []byte, err error) []byte {
	return binary.BigEndian.AppendUint64(digests, xxhash.Sum64String(fmt.Sprintf("%T %v", err, err)))
}
