package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tiercache/tiercache/internal/keytext"
)

const quotedUsage = `keys are quoted as in Go, such as "a\x00b", so that they can hold any bytes`

// parseKey returns the text of a key as the user wrote it.
func parseKey(written string, quoted bool) (string, error) {
	key := written
	if quoted && strings.HasPrefix(written, `"`) {
		var err error
		if key, err = strconv.Unquote(written); err != nil {
			return "", fmt.Errorf("the key %.40q is not quoted as in Go", written)
		}
	}
	if len(key) > keytext.MaxBytes {
		return "", fmt.Errorf("the key that starts %.40q has %d bytes, and the limit is %d", key, len(key), keytext.MaxBytes)
	}
	return key, nil
}

// readKeys reads one key a line and skips blank lines. It refuses a line that
// could mean two keys, since deleting the wrong one would look like success.
func readKeys(input io.Reader, quoted bool) (keys []string, err error) {
	lines := bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	number := 1
	for ; lines.Scan(); number++ {
		line := lines.Text()
		if strings.TrimSpace(line) == "" {
			continue
		}
		if doubt := doubtAbout(line, quoted); doubt != "" {
			return nil, usageError("line %d, %.40q, %s: mend it, or pass --quoted and write the key as a Go string", number, line, doubt)
		}
		key, err := parseKey(line, quoted)
		if err != nil {
			return nil, usageError("line %d: %w", number, err)
		}
		keys = append(keys, key)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, usageError("line %d is too long: the limit for a key is %d bytes", number, keytext.MaxBytes)
	}
	return keys, lines.Err()
}

func doubtAbout(line string, quoted bool) string {
	switch {
	case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
		return "is not UTF-8 text"
	case strings.ContainsAny(line, "\r\t\x1a\ufeff"):
		return "has a tab, or a stray line end or file mark"
	case line != strings.TrimSpace(line):
		return "starts or ends with a space"
	case !quoted && strings.HasPrefix(line, `"`):
		return "starts with a quote"
	default:
		return ""
	}
}
