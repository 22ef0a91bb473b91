package codec

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tiercache/tiercache/internal/shape"
)

// A checkedPlan writes a value by its own methods if they give it back, and
// otherwise by its structure, as if it had none.
type checkedPlan struct {
	own  *methods
	form methodForm

	// A zero struct, slice or map bypasses the methods, many of which cannot
	// read back what they write for it (uuid.NullUUID is one).
	bypassZero bool
	zeroCode   byte

	// structure returns nil if the type cannot be written without its methods.
	// It has a planner of its own, so that a refusal spoils no other plan.
	structure func() *plan
	flat      bool
}

func (p *plan) useChecked(own *methods, form methodForm) {
	t := own.typ
	c := &checkedPlan{own: own, form: form, bypassZero: nilable(t), zeroCode: msgpcode.Nil, flat: flat(t)}
	if t.Kind() == reflect.Struct {
		c.bypassZero, c.zeroCode = true, msgpcode.FixedMapLow
	}
	c.structure = sync.OnceValue(func() *plan {
		structure := &plan{minBytes: 1}
		ps := planner{plans: map[reflect.Type]*plan{t: p}, tentative: true}
		if ps.planStructure(structure, t, ""); ps.count > 0 {
			return nil
		}
		return structure
	})
	p.write, p.read = c.write, c.read
}

// flat reports whether t holds only bools, numbers, strings and times.
func flat(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || shape.IsTime(t) {
		return shape.IsTime(t) || !shape.HasPointers(t)
	}
	for field := range t.Fields() {
		if !flat(field.Type) {
			return false
		}
	}
	return true
}

// trusted reports whether the methods go unchecked. Equal bitmaps or URLs may
// differ in their private parts, so a comparison would refuse good values.
func (c *checkedPlan) trusted() bool { return c.form.forStorage && !c.flat && c.structure() == nil }

func (c *checkedPlan) write(w *writer, v reflect.Value) error {
	if c.bypassZero && v.IsZero() {
		return w.WriteByte(c.zeroCode)
	}
	data, err := c.own.marshal(v)
	if err != nil {
		return err
	}
	if c.trusted() {
		return c.form.write(w, data)
	}
	structure := c.structure()
	if structure == nil {
		return c.writeWithoutStructure(w, v, data)
	}
	if c.own.loss().covers(data) || c.readBack(v, data, identical(c.own.tag)) != nil {
		return w.nested(checkedExt, structure.write, v)
	}
	return c.form.write(w, data)
}

// writeWithoutStructure has only the methods' output to write. If readers would
// doubt that, the extension tells them that it has been checked.
func (c *checkedPlan) writeWithoutStructure(w *writer, v reflect.Value, data []byte) error {
	if err := c.readBack(v, data, equivalent(c.own.tag)); err != nil {
		return err
	}
	if !c.own.loss().covers(data) {
		return c.form.write(w, data)
	}
	return w.nested(checkedExt, func(w *writer, _ reflect.Value) error { return c.form.write(w, data) }, v)
}

func (c *checkedPlan) readBack(v reflect.Value, data []byte, compare *comparison) error {
	decoded := reflect.New(v.Type()).Elem()
	if err := c.own.decode(decoded, data); err != nil {
		return fmt.Errorf("%s cannot read what its own method wrote: %w", v.Type(), err)
	}
	if !compare.same(v, decoded) {
		return fmt.Errorf("a %s would come back changed by its own marshal methods; export its fields, give it MarshalBinary "+
			"and UnmarshalBinary methods that keep them all, or tag those that need not be kept `msgpack:\"-\"`", v.Type())
	}
	return nil
}

func (c *checkedPlan) read(r *reader, v reflect.Value) error {
	if c.bypassZero && r.accept(c.zeroCode) {
		return nil
	}
	if !r.atNested(checkedExt) {
		return c.readOutput(r, v, c.trusted())
	}
	_, body, err := r.extension()
	if err != nil {
		return err
	}
	return r.within(body, func() error {
		if structure := c.structure(); structure != nil {
			return structure.read(r, v)
		}
		return c.readOutput(r, v, true)
	})
}

func (c *checkedPlan) readOutput(r *reader, v reflect.Value, believe bool) error {
	data, err := c.form.read(r)
	if err != nil {
		return err
	}
	if !believe && c.own.loss().covers(data) {
		return ambiguous(v.Type())
	}
	return c.own.decode(v, data)
}
