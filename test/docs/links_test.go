package docs

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark/ast"
)

func TestEveryRelativeLinkLeadsSomewhere(t *testing.T) {
	for _, p := range manual(t) {
		for _, err := range p.brokenLinks() {
			t.Error(err)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	for markdown, broken := range map[string]int{
		"[a](doc.go) [b](testdata) [c](https://example.com/x) `[d](none)`":      0,
		"# The `Get` call, again\n# A\n# A\n[a](#the-get-call-again) [b](#a-1)": 0,
		"[a](none.md) ![b](none.png) [c](#none)":                                3,
		"| a |\n|---|\n| [a](../../docs/guide.md#none) |":                       1,
	} {
		if got := parsePage("page.md", []byte(markdown)).brokenLinks(); len(got) != broken {
			t.Errorf("%q: found %v, want %d", markdown, got, broken)
		}
	}
}

func (p page) brokenLinks() (problems []error) {
	check := func(destination []byte) {
		if err := p.follow(string(destination)); err != nil {
			problems = append(problems, fmt.Errorf("%s: link to %s: %w", p.path, destination, err))
		}
	}
	for _, link := range nodes[*ast.Link](p.tree) {
		check(link.Destination)
	}
	for _, image := range nodes[*ast.Image](p.tree) {
		check(image.Destination)
	}
	return problems
}

func (p page) follow(destination string) error {
	u, err := url.Parse(destination)
	if err != nil || u.IsAbs() {
		return err
	}
	if u.Path != "" {
		path := filepath.Join(filepath.Dir(p.path), u.Path)
		if filepath.Ext(path) != ".md" {
			_, err := os.Stat(path)
			return err
		}
		source, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		p = parsePage(path, source)
	}
	if u.Fragment != "" && !p.anchors()[u.Fragment] {
		return errors.New("no such heading")
	}
	return nil
}

var notInAnchors = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchors returns the names that GitHub gives to the page's headings.
func (p page) anchors() map[string]bool {
	anchors := map[string]bool{}
	for _, heading := range nodes[*ast.Heading](p.tree) {
		var title string
		for _, part := range nodes[*ast.Text](heading) {
			title += string(part.Value(p.source))
		}
		base := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
		name := base
		for i := 1; anchors[name]; i++ {
			name = fmt.Sprintf("%s-%d", base, i)
		}
		anchors[name] = true
	}
	return anchors
}
