package codec

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

const (
	maxListedFields = 32
	maxTypeName     = 100 // an unnamed struct's name spells out all of its fields
)

// refusals collects what Check has against a type, so that one run shows it all.
type refusals struct {
	reasons []reason
	count   int // of fields, listed or not
}

type reason struct {
	text  string
	paths []string
}

// refuse notes why the field at path cannot be stored, and the way out.
func (r *refusals) refuse(path, format string, args ...any) {
	// The names in an embedded struct are checked twice under JSON: alone, and with its parent's.
	text := fmt.Sprintf(format, args...)
	if slices.ContainsFunc(r.reasons, func(known reason) bool { return known.text == text && slices.Contains(known.paths, path) }) {
		return
	}
	if r.count++; r.count > maxListedFields {
		return
	}
	i := slices.IndexFunc(r.reasons, func(known reason) bool { return known.text == text })
	if i < 0 {
		i, r.reasons = len(r.reasons), append(r.reasons, reason{text: text})
	}
	r.reasons[i].paths = append(r.reasons[i].paths, path)
}

// refusalOf returns nil if nothing in t was refused.
func (r *refusals) refusalOf(t reflect.Type) error {
	if r.count == 0 {
		return nil
	}
	lines := []string{"codec: cannot store " + typeName(t) + ":"}
	for _, reason := range r.reasons {
		lines = append(lines, "- "+strings.Join(reason.paths, ", ")+": "+reason.text)
	}
	if unlisted := r.count - maxListedFields; unlisted > 0 {
		lines = append(lines, fmt.Sprintf("- and %d more", unlisted))
	}
	lines = append(lines, "if a type is not yours to change, convert the value to one that is, with codec.Via")
	return errors.New(strings.Join(lines, "\n"))
}

func typeName(t reflect.Type) string {
	name := t.String()
	if len(name) > maxTypeName {
		return strings.ToValidUTF8(name[:maxTypeName], "") + "…"
	}
	return name
}
