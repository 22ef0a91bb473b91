package codec

import (
	"fmt"
	"hash/fnv"
	"reflect"

	"github.com/tiercache/tiercache/internal/shape/message"
)

// planMessage completes p for a generated protobuf message, which is stored as its wire format.
func (ps *planner) planMessage(p *plan, t reflect.Type, path string) {
	if message.Linked == nil || ps.tentative {
		ps.refuse(path, "a protobuf message needs `import _ %q` in the package that makes the cache",
			reflect.TypeFor[plan]().PkgPath()+"/protobuf")
		delete(ps.plans, t) // so that every field of this type is listed
		return
	}
	format := message.Linked.Format(t)
	ps.schemas = append(ps.schemas, format.Schema)
	p.write = func(w *writer, v reflect.Value) error {
		data, err := format.Marshal(v.Addr().Interface())
		if err != nil {
			return err
		}
		return w.encodeBinary(data)
	}
	p.read = func(r *reader, v reflect.Value) error {
		data, err := r.bytes()
		if err != nil {
			return err
		}
		return format.Unmarshal(data, v.Addr().Interface())
	}
}

// codecName puts the schemas of the planned messages into the fingerprint.
func (ps *planner) codecName() string {
	if len(ps.schemas) == 0 {
		return "msgpack"
	}
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%q", ps.schemas) // a hash takes every write
	return fmt.Sprintf("msgpack/%016x", hash.Sum64())
}
