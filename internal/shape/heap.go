package shape

import (
	"math"
	"math/bits"
	"slices"
	"unsafe"
)

// Facts about Go's allocator. The tests compare them with the live heap.
const (
	wordSize      = unsafe.Sizeof(uintptr(0))
	tinyBlock     = 16 // smaller pointer-free objects share a block
	largestClass  = 32 << 10
	pageSize      = 8 << 10
	headerSize    = 8
	headerlessMax = wordSize * wordSize * 8 // larger scanned objects have a header
)

// sizeClasses are read off the running allocator, which rounds a slice's
// capacity up to its class.
var sizeClasses = func() (classes []uintptr) {
	for size := tinyBlock; size <= largestClass; size++ {
		size = cap(slices.Grow([]byte(nil), size))
		classes = append(classes, uintptr(size))
	}
	return classes
}()

// allocated returns the heap bytes that an object of the given size takes.
func allocated(size uintptr, scanned bool) int64 {
	switch {
	case size == 0:
		return 0
	case size < tinyBlock:
		return int64(tinyBlock / (tinyBlock / size))
	case size > largestClass-headerSize:
		return int64(roundUp(size, pageSize))
	case scanned && size > headerlessMax:
		size += headerSize
	}
	class, _ := slices.BinarySearch(sizeClasses, size)
	return int64(sizeClasses[class])
}

// Fills reports whether part bytes are nearly all of an allocation of whole
// bytes, so that Sizer is about right for a value that points into it. One byte
// more can take a quarter more heap, so the lengths alone do not tell.
func Fills(part, whole int) bool { return part >= whole-whole/16 && takesAsMuch(part, whole) }

func takesAsMuch(part, whole int) bool {
	counted := allocated(uintptr(part), false)
	return allocated(uintptr(whole), false) <= counted+counted/32
}

func roundUp(n, unit uintptr) uintptr { return (n + unit - 1) / unit * unit }

// Facts about Go's Swiss maps: a directory of tables, each an array of groups.
const (
	mapHeader     = 16 + 4*wordSize
	tableHeader   = 8 + 3*wordSize
	groupControl  = 8
	groupSlots    = 8
	groupLoad     = 7 // a table grows past this many entries a group
	maxTableSlots = 1024
	maxInline     = 128 // larger keys and elements are allocated one by one
)

// mapBytes returns the heap bytes of a map made for n entries and holding
// them, without what its keys and elements refer to.
func mapBytes(key, elem *layout, n int) int64 {
	total := int64(mapHeader)
	if n == 0 {
		return total
	}
	slot, align, scanned := uintptr(0), uintptr(1), false
	for _, part := range []*layout{key, elem} {
		size, partAlign := part.size, uintptr(part.typ.Align())
		if size > maxInline {
			total += int64(n) * allocated(size, part.scanned)
			size, partAlign, scanned = wordSize, wordSize, true
		}
		// A struct that ends in an empty field is padded.
		slot = roundUp(slot, partAlign) + max(size, 1)
		align, scanned = max(align, partAlign), scanned || part.scanned
	}
	group := groupControl + groupSlots*roundUp(slot, align)
	if n <= groupSlots {
		return total + allocated(group, scanned)
	}

	wanted := uint(n) * groupSlots / groupLoad
	tables := powerOfTwo((wanted + maxTableSlots - 1) / maxTableSlots)
	groups := powerOfTwo(wanted/tables) / groupSlots
	table := allocated(tableHeader, true) + int64(wordSize) + allocated(uintptr(groups)*group, scanned)
	grown := overflowShare(float64(n), float64(tables), float64(groups*groupLoad))
	return total + int64(float64(tables)*(1+grown)*float64(table))
}

// overflowShare returns the expected share of tables that got more than limit
// of the n entries, and so doubled. Hashing makes the counts nearly normal.
func overflowShare(n, tables, limit float64) float64 {
	mean := n / tables
	deviation := math.Sqrt(mean * (1 - 1/tables))
	return math.Erfc((limit+0.5-mean)/(deviation*math.Sqrt2)) / 2
}

// powerOfTwo rounds n up to one.
func powerOfTwo(n uint) uint { return 1 << bits.Len(n-1) }
