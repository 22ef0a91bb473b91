package docs

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

const root = "../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// page is a parsed Markdown file.
type page struct {
	path   string
	source []byte
	tree   ast.Node
}

func parsePage(path string, source []byte) page {
	return page{path, source, goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(text.NewReader(source))}
}

func manual(t *testing.T) (pages []page) {
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		must(t, err)
		for _, path := range paths {
			source, err := os.ReadFile(path)
			must(t, err)
			pages = append(pages, parsePage(path, source))
		}
	}
	if len(pages) == 0 {
		t.Fatal("found no pages")
	}
	return pages
}

func (p page) lineAt(offset int) int { return 1 + bytes.Count(p.source[:offset], []byte("\n")) }

// nodes returns the nodes of one type under top, in order.
func nodes[N ast.Node](top ast.Node) (found []N) {
	if n, ok := top.(N); ok {
		found = append(found, n)
	}
	for child := top.FirstChild(); child != nil; child = child.NextSibling() {
		found = append(found, nodes[N](child)...)
	}
	return found
}
