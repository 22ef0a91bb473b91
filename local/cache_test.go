package local

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestNewNamesEveryBadOption(t *testing.T) {
	_, err := New[int, int](Options{MaxBytes: -1, MaxEntries: -2})
	for _, want := range []string{"MaxBytes is -1", "MaxEntries is -2"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v lacks %q", err, want)
		}
	}
}

func TestDefaultLimitIs64MiB(t *testing.T) {
	c := newCache[int, int](t, Options{})
	for key := range 200 {
		c.Put(key, key, 1<<20, 0)
	}
	if bytes := c.Stats().Bytes; bytes < 60<<20 || bytes > 64<<20 {
		t.Errorf("holds %d bytes", bytes)
	}
}

// Ristretto alone fails this: its Sets are queued, dropped and rejected, the
// first of two wins, and one can show after a Del.
func TestReadsSeeExactlyTheLastWrite(t *testing.T) {
	limits := []Options{
		{MaxEntries: 1}, {MaxEntries: 3}, {MaxEntries: 500},
		{MaxBytes: 8 << 10}, {MaxBytes: 1 << 20}, {MaxBytes: 1 << 20, MaxEntries: 400},
	}
	for seed, opts := range limits {
		t.Run(fmt.Sprintf("%+v seed %d", opts, seed), func(t *testing.T) {
			c := newCache[int, int](t, opts)
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			model := map[int]int{}
			for step := 1; step <= 30_000; step++ {
				key := random.IntN(1 + random.IntN(2000))
				switch op := random.IntN(10_000); {
				case op == 0:
					c.Clear()
					clear(model)
				case op < 1000:
					c.Delete(key)
					delete(model, key)
				case op < 6000:
					bytes := random.Int64N(4) << 10
					if op < 1010 {
						bytes = opts.MaxBytes / 3
					}
					c.Put(key, step, bytes, 0)
					model[key] = step
					if e := c.Peek(key); e == nil || e.Value != step {
						t.Fatalf("step %d: Put is not visible", step)
					}
				}
				if got, ok := c.Get(key); ok && got != model[key] {
					t.Fatalf("step %d: got %d, want %d", step, got, model[key])
				}
				if s := c.Stats(); opts.MaxBytes > 0 && s.Bytes > opts.MaxBytes || opts.MaxEntries > 0 && s.Entries > opts.MaxEntries {
					t.Fatalf("step %d: %+v", step, s)
				}
				if step%1000 == 0 {
					checkInvariants(t, c)
				}
			}
		})
	}
}

// Ristretto alone charges 56 for each item and drops Sets past its queue of 32,768.
func TestCacheThatIsNotFullKeepsEverything(t *testing.T) {
	const entries = 40_000
	for _, opts := range []Options{{MaxEntries: entries}, {}, {MaxEntries: math.MaxInt64, MaxBytes: math.MaxInt64}} {
		c := newCache[int, int](t, opts)
		if hits := requestRange(c, 0, entries, 2); hits != entries || c.Stats().Evictions != 0 {
			t.Errorf("%+v: %d hits, %+v", opts, hits, c.Stats())
		}
	}
}

func TestValueTooBigToKeepStillRemovesTheOldOne(t *testing.T) {
	c := newCache[int, int](t, Options{MaxBytes: 1 << 20})
	c.Put(2, 2, 0, 0)
	for _, bytes := range []int64{1 << 20, math.MaxInt64} {
		c.Put(1, 1, 0, 0)
		c.Put(1, 9, bytes, 0)
		if c.Peek(1) != nil || c.Peek(2) == nil {
			t.Errorf("%d bytes: key 1 is %v, key 2 is %v", bytes, c.Peek(1), c.Peek(2))
		}
	}
}

// Ristretto alone stores no keys, and so confuses two that hash alike.
func TestKeysWithOneHashStayApart(t *testing.T) {
	const keys = 600 // enough to saturate a bucket's overflow count
	c := newCache[any, int](t, Options{MaxEntries: keys / 2})
	// The hash of an interface leaves out its type, so empty values of any type collide.
	key := func(i int) any {
		return reflect.Zero(reflect.ArrayOf(0, reflect.ArrayOf(i, reflect.TypeFor[byte]()))).Interface()
	}
	if c.table.hashOf(key(0)) != c.table.hashOf(key(1)) {
		t.Fatal("the keys do not collide")
	}
	for step := range 4 * keys {
		i := step % keys
		c.Put(key(i), i, 0, 0)
		if e := c.Peek(key(i)); e == nil || e.Value != i {
			t.Fatalf("key %d gives %v", i, e)
		}
	}
	var found int64
	for i := range keys {
		if c.Peek(key(i)) != nil {
			found++
		}
	}
	if held := c.Stats().Entries; found != held || found > keys/2 {
		t.Errorf("found %d of %d entries", found, held)
	}
	checkInvariants(t, c)
}

func TestKeysCompareAsInAMap(t *testing.T) {
	c := newCache[float64, int](t, Options{MaxEntries: 10})
	for range 100 {
		c.Set(math.NaN(), 1, 0)
	}
	c.Set(0, 2, 0)
	if got, _ := c.Get(math.Copysign(0, -1)); got != 2 || c.Peek(math.NaN()) != nil || c.Stats().Entries != 1 {
		t.Errorf("-0 gives %d, NaN %v, in %d entries", got, c.Peek(math.NaN()), c.Stats().Entries)
	}
	checkInvariants(t, c)
}

func TestKeyBytesAreCharged(t *testing.T) {
	c := newCache[string, int](t, Options{})
	c.Put(strings.Repeat("k", 1<<20), 1, 0, 0)
	if bytes := c.Stats().Bytes; bytes < 1<<20 {
		t.Errorf("charged %d bytes", bytes)
	}
}

func TestHitAllocatesNothing(t *testing.T) {
	c := newCache[structKey, row](t, Options{})
	key := structKey{"shop", 1}
	c.Set(key, row{}, time.Hour)
	if n := testing.AllocsPerRun(100, func() { c.Get(key) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestReadsAndAbsentDeletesTakeNoLock(t *testing.T) {
	c := newCache[int, int](t, Options{})
	c.Set(1, 1, time.Hour)
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.Delete(2)
	if _, ok := c.Get(1); !ok {
		t.Error("missed")
	}
}

func TestHitsAreCountedExactly(t *testing.T) {
	c := newCache[int, int](t, Options{})
	c.Set(1, 1, 0)
	var readers sync.WaitGroup
	for range 64 {
		readers.Go(func() {
			for range 1000 {
				c.Get(1)
				c.Get(2)
				c.Peek(1)
			}
		})
	}
	readers.Wait()
	if hits := c.Stats().Hits; hits != 64_000 {
		t.Errorf("%d hits", hits)
	}
}

func TestPresentKeyIsNeverMissedOrOldWhileTheTableChanges(t *testing.T) {
	c := newCache[int, int64](t, Options{})
	c.Set(-1, 0, 0)
	var written atomic.Int64
	var writer sync.WaitGroup
	defer writer.Wait()
	const rounds, keys = 4, 4000
	writer.Go(func() {
		for step := range 2 * rounds * keys {
			if key := step % keys; step/keys%2 == 0 {
				c.Set(key, 0, 0)
			} else {
				c.Delete(key)
			}
			c.Set(-1, int64(step+1), 0)
			written.Add(1)
		}
	})
	for floor := int64(0); floor < 2*rounds*keys; floor = written.Load() {
		if got, ok := c.Get(-1); !ok || got < floor {
			t.Fatalf("got %d, %v after write %d", got, ok, floor)
		}
	}
}

// Ristretto alone panics when Close races with a call, and its Clear is not atomic.
func TestClearAndCloseAreSafeUnderLoad(t *testing.T) {
	c := newCache[int, int](t, Options{MaxEntries: 200})
	var working, workers sync.WaitGroup
	var stop atomic.Bool
	for worker := range 8 {
		working.Add(1)
		workers.Go(func() {
			random := rand.New(rand.NewPCG(uint64(worker), 0))
			for step := 0; !stop.Load(); step++ {
				key := random.IntN(600)
				c.Set(key, key, time.Duration(key%2)*time.Millisecond)
				if got, ok := c.Get(key / 2); ok && got != key/2 {
					t.Errorf("key %d has %d", key/2, got)
				}
				c.Delete(key / 3)
				if step%1000 == 999 {
					c.Clear()
				}
				if step == 2500 {
					working.Done()
				}
			}
		})
	}
	working.Wait()
	checkInvariants(t, c)
	c.Close()
	stop.Store(true)
	workers.Wait()
	c.Set(1, 1, time.Hour)
	if s := c.Stats(); c.Peek(1) != nil || s.Entries != 0 || s.Bytes != 0 {
		t.Errorf("a closed cache holds %+v", s)
	}
}
