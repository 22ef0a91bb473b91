package shape

import (
	"fmt"
	"strings"
)

// The mark is in the codec's name because a name passes through every codec
// that wraps another, and an optional method does not.
const storedAsMark = "+stored-as:"

// StoredAs returns the name of a codec that converts its values to S, and gives those to the named codec.
func StoredAs[S any](codecName string) string {
	if Converts(codecName) {
		return codecName // S is converted in turn
	}
	return fmt.Sprintf("%s%s%016x", codecName, storedAsMark, Fingerprint[S]())
}

// Converts reports whether a codec's name comes from [StoredAs]. The type of its
// values then says nothing about the bytes, and must not be copied or measured.
func Converts(codecName string) bool { return strings.Contains(codecName, storedAsMark) }
