package remote

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/tiercache/tiercache/internal/heaptest"
)

func TestHistoryKeepsTheNewestRecordsWithinItsLimit(t *testing.T) {
	h, before := &history{limit: historyBytes}, heaptest.Live()
	const records = 200_000
	for seq := range int64(records) {
		h.remember(&Record{Position: Position{Seq: seq}, text: fmt.Sprintf("%80d", seq)})
	}
	if held := heaptest.Live() - before; held > historyBytes*5/4 {
		t.Errorf("it holds %d bytes", held)
	}
	equal(t, "the newest records", len(h.since(records-10_000)), 10_000)
	runtime.KeepAlive(h)
}
