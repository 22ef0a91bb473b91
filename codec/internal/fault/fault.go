// Package fault gives the codecs one way to report a failed call.
package fault

import (
	"fmt"
	"reflect"
)

// Report is deferred by every call that runs a type's own methods. It turns a
// panic into an error, and says which action on which type failed.
func Report[V any](action string, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v", cause)
	}
	if *err != nil {
		*err = fmt.Errorf("codec: %s %s: %w", action, reflect.TypeFor[V](), *err)
	}
}
