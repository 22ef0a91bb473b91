package consistency

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var mutantsFlag = flag.Bool("mutants", false, "build each mutant of the cache, and run the checker on it")

// mutant is the cache with one safeguard taken out.
type mutant struct {
	name     string
	file     string
	old, new string
	fleet    string // of the short run
	breaks   string // the promises, as a pattern, of which the checker must name one
}

var mutants = []mutant{
	{
		"lease-check", "remote/scripts/swap.lua",
		"and '1' or '0'", "and '1' or #expected == LEASE_BYTES and '1' or '0'",
		"single-outages", "P[12347]",
	},
	{
		"freshness-check", "invalidate/freshness.go",
		"!st.origin.unleased && v.confirmed.covers(now)", "!st.origin.unleased",
		"single-outages", "P[37]",
	},
	{
		"retry", "invalidate/retry.go",
		"b.store.Invalidate(invalidations...)", "",
		"single-outages", "P[27]",
	},
	{
		"epoch-turn", "remote/scripts/repair.lua",
		"  turn(ARGV[3])", "",
		"single-restarts", "P[27]",
	},
	{
		"repair-keys", "remote/repair.go",
		"for _, item := range record.Items {", "for _, item := range slices.DeleteFunc(record.Items, func(i Item) bool { return i.Kind == OneKey }) {",
		"single-restarts", "P[27]",
	},
	{
		"repair-fences", "remote/repair.go",
		"for _, item := range record.Items {", "for _, item := range slices.DeleteFunc(record.Items, func(i Item) bool { return i.Kind != OneKey }) {",
		"single-restarts", "P[27]",
	},
	{
		"repair-gap", "remote/repair.go",
		"r.history.markSent(s.texts); !complete", "r.history.markSent(s.texts); !complete && false",
		"single-restarts", "P[27]",
	},
	{
		"side-key-name", "remote/side.go",
		"e.Stamp, e.Since, e.checksum", "0, 0, 0",
		"single-outages", "P[12347]",
	},
	{
		"joined-write", "invalidate/write.go",
		"if !TransactionOf(ctx).join(b, w) {", "if true {",
		"single-outages", "P[123478]",
	},
	{
		"refresh-notice", "tiered/fill.go",
		"if j.reload {", "if false {",
		"single-outages", "P[1237]",
	},
	{
		"audit-patience", "tiered/audit.go",
		"j.same(cached, loaded) {\n\t\treturn\n\t}", "j.same(cached, loaded) {\n\t\treturn\n\t}\n\tj.node.opts.Logger.Warn(\"\", \"key\", place.Text())",
		"single-outages", "The audit",
	},
	{
		"wait-for-peers", "invalidate/write.go",
		"failure = b.awaitPeers(ctx, awaited)", "",
		"single-outages", "P4",
	},
	{
		"local-drop", "invalidate/write.go",
		"b.apply(inv.Item)", "",
		"single-outages", "P2",
	},
	{
		"tag-fence", "remote/verdict.go",
		" && q.passes(e.Stamp) {\n\t\tv.refresh, v.fresh, v.keep = q.reader.limit(e, q.now)\n\t\tends := q.firstSettle(e.Since)",
		" {\n\t\tv.refresh, v.fresh, v.keep = q.reader.limit(e, q.now)\n\t\tends := int64(Forever)",
		"single-outages", "P[12347]",
	},
	{
		"tag-memory", "remote/tags.go",
		"t.slots[tagSlot(item.Name)] = r.Seq", "",
		"single-outages", "P[12347]",
	},
	{
		"epoch-check", "remote/verdict.go",
		"if e.Epoch != q.epoch {", "if false {",
		"single-restarts", "P[123478]",
	},
	{
		"lease-wait", "remote/verdict.go",
		"case leased:", "case false:",
		"single-outages", "P5",
	},
	{
		"load-limit", "tiered/cache.go",
		"int64(opts.MaxLoads)", "1 << 30",
		"single-outages", "P6",
	},
	{
		"settle-time", "remote/verdict.go",
		"if settle > q.now {", "if false {",
		"single-losses", "P8",
	},
	{
		"copy", "tiered/item.go",
		"if opts.ShareValues {", "if true {",
		"single-outages", "P9",
	},
	{
		"guard-addition", "invalidate/target.go",
		"if t.guard != nil && len(t.names) > 0 {", "if false {",
		"single-outages", "P[23478]",
	},
}

// mutate returns the path of the mutant's file and its new text.
func (m mutant) mutate(t *testing.T) (path, text string) {
	path, err := filepath.Abs(filepath.Join("..", "..", m.file))
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), m.old); n != 1 {
		t.Fatalf("%s has %q %d times, not once: make the mutant follow the code", m.file, m.old, n)
	}
	return path, strings.Replace(string(source), m.old, m.new, 1)
}

func TestEveryMutantStillApplies(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) { m.mutate(t) })
	}
}

func TestCheckerCatchesEveryMutant(t *testing.T) {
	if !*mutantsFlag {
		t.Skip("run make mutants")
	}
	seed := chooseSeed(t)
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			checker := m.build(t)
			expected := regexp.MustCompile(m.breaks + ` violated on .*`)
			// A short run meets only some of the link faults.
			const attempts = 5
			var output []byte
			for attempt := range uint64(attempts) {
				var err error
				output, err = exec.CommandContext(t.Context(), checker, "-test.run=TestPromisesHoldThroughFaults/"+m.fleet,
					"-seed="+strconv.FormatUint(seed+attempt, 10)).CombinedOutput()
				if found := expected.Find(output); err != nil && found != nil {
					t.Logf("run %d: %s", attempt+1, found)
					return
				}
			}
			t.Errorf("none of %d runs broke %s; the last printed:\n%s", attempts, m.breaks, output)
		})
	}
}

// build compiles this package against the mutant, and leaves the sources alone.
func (m mutant) build(t *testing.T) (binary string) {
	dir := t.TempDir()
	path, text := m.mutate(t)
	mutated, overlay, binary := filepath.Join(dir, "mutated"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "checker.exe")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: mutated}})
	for name, data := range map[string][]byte{mutated: []byte(text), overlay: replacements} {
		if err == nil {
			err = os.WriteFile(name, data, 0o600)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	if output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("the mutant does not build: %v\n%s", err, output)
	}
	return binary
}
