package hitratio

import (
	"bytes"
	"compress/gzip"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeTrace(t *testing.T, text string) string {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write([]byte(text)); err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "trace.txt.gz")
	if err := os.WriteFile(path, packed.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestReadKeepsEveryKeyInOrder(t *testing.T) {
	trace, err := Read(writeTrace(t, "7\n-1\n7\n"))
	if err != nil || !slices.Equal(trace, Trace{7, math.MaxUint64, 7}) {
		t.Errorf("got %v, %v", trace, err)
	}
}

func TestReadNamesTheBadLine(t *testing.T) {
	if _, err := Read(writeTrace(t, "7\nseven\n")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v", err)
	}
}

func TestEveryPolicyMissesOnlyFirstRequestsWhenAllFit(t *testing.T) {
	for _, policy := range policies {
		if got, err := policy.replay(Trace{1, 2, 1, 2, 2, 1, 1, 2}, 100); err != nil || got != 75 {
			t.Errorf("%s: %v%%, %v", policy.name, got, err)
		}
	}
}
