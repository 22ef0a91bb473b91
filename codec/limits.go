package codec

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"
)

const (
	// maxDepth is how many pointers, slices and maps may lie on one path
	// through a value.
	maxDepth = 10_000

	// maxBytes stops a small value that refers to its parts many times over
	// from filling the memory when each reference is written out.
	maxBytes = 256 << 20
)

var (
	errCycle    = errors.New("the value is cyclic: it contains itself")
	errTooDeep  = fmt.Errorf("the value is cyclic or nested more than %d deep", maxDepth)
	errTooLarge = fmt.Errorf("the value takes more than %d MiB", maxBytes>>20)
)

// A trail holds the references that lead to the value being visited.
type trail []reference

type reference struct {
	target unsafe.Pointer
	len    int
	typ    reflect.Type
}

// referenceTo identifies what a pointer, slice or map refers to.
func referenceTo(v reflect.Value) reference {
	ref := reference{target: v.UnsafePointer(), typ: v.Type()}
	if v.Kind() == reflect.Slice {
		ref.len = v.Len()
	}
	return ref
}

// enter steps into a pointer, slice or map.
func (t *trail) enter(v reflect.Value) error {
	ref := referenceTo(v)
	// Floyd's method: a walk caught in a loop soon meets the step half way
	// back, long before the depth limit has multiplied a large value.
	switch depth := len(*t); {
	case depth > 0 && (*t)[depth/2] == ref:
		return errCycle
	case depth == maxDepth:
		return errTooDeep
	}
	*t = append(*t, ref)
	return nil
}

func (t *trail) leave() {
	last := len(*t) - 1
	(*t)[last] = reference{}
	*t = (*t)[:last]
}
