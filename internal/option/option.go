// Package option fills in defaults and reports every bad option by name.
package option

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Off turns an option off.
const Off = -1

// Problems collects what is wrong with a set of options.
type Problems []error

// Add records a problem.
func (p *Problems) Add(format string, args ...any) { *p = append(*p, fmt.Errorf(format, args...)) }

// Err returns all problems as one error, or nil.
func (p *Problems) Err() error { return errors.Join(*p...) }

type number interface {
	~int | ~int64 | ~float64
}

// Required gives a zero option its default, and refuses a negative one.
func Required[T number](p *Problems, name string, value *T, fallback T) {
	switch {
	case *value == 0:
		*value = fallback
	case *value == Off:
		p.Add("%s cannot be Off", name)
	case *value < 0 || math.IsNaN(float64(*value)):
		p.Add("%s is %v, and must be positive", name, *value)
	}
}

// Optional gives a zero option its default, and replaces Off by whenOff.
func Optional[T number](p *Problems, name string, value *T, fallback, whenOff T) {
	if *value == Off {
		*value = whenOff
		return
	}
	Required(p, name, value, fallback)
}

// WholeMillis refuses a duration that Redis cannot count. It is usually a
// number that lacks its unit.
func WholeMillis(p *Problems, name string, value time.Duration) {
	if value > 0 && value < time.Millisecond {
		p.Add("%s is %v, and must be at least 1ms (is a unit such as time.Second missing?)", name, value)
	}
}
