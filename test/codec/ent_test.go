package codec_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/test/codec/internal/ent"
	"github.com/tiercache/tiercache/test/codec/internal/ent/user"
	"github.com/tiercache/tiercache/tiered"
)

// entClient connects to a database in which Bob reports to Ann, who is user 1.
func entClient(t *testing.T) *ent.Client {
	t.Helper()
	db, err := sql.Open("pgx", pgtest.Start(t).URL)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	_, err = db.ExecContext(t.Context(), `
		CREATE TABLE users (id bigint PRIMARY KEY, name text, password text);
		CREATE TABLE user_reports (user_id bigint, report_id bigint);
		INSERT INTO users VALUES (1, 'Ann', 'hunter2'), (2, 'Bob', 'swordfish');
		INSERT INTO user_reports VALUES (1, 2)`)
	must(t, err)
	return ent.NewClient(ent.Driver(entsql.OpenDB(dialect.Postgres, db)))
}

type userRow struct {
	ID      int
	Name    string
	Reports []userRow
}

func rowOf(u *ent.User) userRow {
	row := userRow{ID: u.ID, Name: u.Name}
	for _, report := range u.Edges.Reports {
		row.Reports = append(row.Reports, rowOf(report))
	}
	return row
}

func (row userRow) user(client *ent.Client) *ent.User {
	u := &ent.User{ID: row.ID, Name: row.Name}
	for _, report := range row.Reports {
		u.Edges.Reports = append(u.Edges.Reports, report.user(client))
	}
	return client.Attach(u)
}

func userCodec(client *ent.Client) codec.Codec[*ent.User] {
	return codec.Via(codec.Msgpack[userRow](),
		func(u *ent.User) (userRow, error) { return rowOf(u), nil },
		func(row userRow) (*ent.User, error) { return row.user(client), nil })
}

func TestAnEntEntityIsRefusedWithAllOfItsFields(t *testing.T) {
	for _, c := range both[*ent.User]() {
		wantError(t, c.Check(), "User.config", "User.Password", "User.Edges.loadedTypes", "User.selectValues", "codec.Via")
	}
}

func TestEntsNotFoundErrorIsCachedAndKeepsItsType(t *testing.T) {
	client, server := entClient(t), redistest.StartReal(t)
	opts := tiered.Options[int, *ent.User]{Codec: userCodec(client), IsNotFound: ent.IsNotFound}
	a, b := newCache(t, server, opts), newCache(t, server, opts)
	for _, cache := range []*tiered.Cache[int, *ent.User]{a, a, b, b} {
		_, err := cache.Get(t.Context(), 404, client.User.Get)
		if !errors.Is(err, tiered.ErrNotFound) || !ent.IsNotFound(err) || ent.IsNotSingular(err) {
			t.Errorf("got %v", err)
		}
	}
	if loads := a.Stats().Loads + b.Stats().Loads; loads != 1 {
		t.Errorf("%d loads", loads)
	}

	// ent's other typed errors are failures.
	_, err := a.Get(t.Context(), 2, func(ctx context.Context, _ int) (*ent.User, error) { return client.User.Query().Only(ctx) })
	if !ent.IsNotSingular(err) || errors.Is(err, tiered.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestACachedEntEntityHasItsEdgesAndItsClient(t *testing.T) {
	client := entClient(t)
	load := func(ctx context.Context, id int) (*ent.User, error) {
		return client.User.Query().Where(user.ID(id)).WithReports().Only(ctx)
	}
	a, _ := onEveryPath(t, tiered.Options[int, *ent.User]{Codec: userCodec(client)}, load, func(u *ent.User) {
		reports, err := u.Edges.ReportsOrErr()
		must(t, err)
		queried, err := u.QueryReports().Only(t.Context())
		must(t, err)
		if u.Name != "Ann" || u.Password != "" || reports[0].Name != "Bob" || queried.Name != "Bob" {
			t.Errorf("got %v with %v and %v", u, reports, queried)
		}
		u.Name, reports[0].Name = "", ""
	})
	wantSmall(t, a)
}
