package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// print writes a result as JSON or as its text for people.
func (a *app) print(result any, forPeople string) (err error) {
	if a.json {
		if forPeople, err = toJSON(result, ""); err != nil {
			return err
		}
	}
	_, err = os.Stdout.WriteString(forPeople)
	return err
}

// An error may quote an argument, and that may be a URL in the wrong place.
var passwords = regexp.MustCompile(`(?s)(://).*(@)|(password=)[^"]*`)

// harmless removes passwords and control characters from a message.
func harmless(message string) string {
	message = passwords.ReplaceAllString(message, "${1}${3}***${2}")
	return escapeControls(strings.Join(strings.Fields(message), " "))
}

// complain writes a message to standard error.
func (a *app) complain(message string) {
	message = strings.TrimPrefix(harmless(message), "tiercache: ") // the library's errors start so too
	line := "tiercache: " + message + "\n"
	if a.json {
		line, _ = toJSON(map[string]string{"error": message}, "") // strings always encode
	}
	fmt.Fprint(os.Stderr, line)
}

// toJSON returns JSON that ends with a newline and is safe to show on a terminal.
func toJSON(value any, indent string) (string, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	return escapeControls(out.String()), err
}

// escapeControls writes what a terminal would act on or hide as JSON escapes,
// except newlines. Package json leaves DEL, C1 and direction marks as they are.
func escapeControls(s string) string {
	var out strings.Builder
	for _, r := range s {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// text is a key, a tag or a name, which may hold any bytes.
type text string

// String quotes the text as Go does, unless it is one plain word.
func (t text) String() string {
	quoted := strconv.Quote(string(t))
	if t == "" || quoted[1:len(quoted)-1] != string(t) || strings.Contains(quoted, " ") {
		return quoted
	}
	return string(t)
}

// MarshalJSON gives a string, or {"base64": ...} for bytes that no JSON string can hold.
func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(map[string][]byte{"base64": []byte(t)})
}
