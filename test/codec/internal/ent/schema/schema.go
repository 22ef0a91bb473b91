// Package schema describes the entities that ent generates for the tests.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/edge"
	"entgo.io/ent/schema/field"
)

// User has an edge to its own type, which keeps the generated code to one entity.
type User struct{ ent.Schema }

// Fields includes one that ent tags `json:"-"`.
func (User) Fields() []ent.Field {
	return []ent.Field{field.String("name"), field.String("password").Sensitive()}
}

// Edges leads from users to those who report to them.
func (User) Edges() []ent.Edge {
	return []ent.Edge{edge.To("reports", User.Type)}
}
