package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	markdown "github.com/yuin/goldmark/ast"
)

var (
	files    = token.NewFileSet()
	packages = importer.ForCompiler(files, "gc", openCompiled)

	packageClause    = regexp.MustCompile(`(?m)^package \w+`)
	declarationStart = regexp.MustCompile(`^(import|type|func) `)
	onlyUnused       = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)
)

func TestEveryGoBlockCompiles(t *testing.T) {
	total := 0
	for _, p := range manual(t) {
		blocks, problems := p.compile()
		total += blocks
		for _, err := range problems {
			t.Error(err)
		}
	}
	if total == 0 {
		t.Error("found no Go blocks")
	}
}

func TestMistakesAreFoundAtTheirLine(t *testing.T) {
	for code, want := range map[string]string{
		"p, err := products.Get(ctx, 42, db.Product)":            "",
		"import \"time\"\nfunc f() {}\nf()\nreturn nil":          "",
		"\nproducts.Fetch(ctx, 42)":                              "page.md:3",
		"products.Get(ctx, \"42\", db.Product)":                  "page.md:2",
		"type Product struct {\n\tID int\n}\n_ = Product{}.Name": "page.md:5",
		"func f() int {\n\treturn \"\"\n}":                       "page.md:3",
		"func f() {":                                             "page.md:",
		"x := := 1":                                              "page.md:2",
		"package main\nfunc main() { _ = ctx }":                  "page.md:3",
		"package main\nimport \"os\"\nfunc main() {}":            "page.md:3",
	} {
		_, problems := parsePage("page.md", []byte("```go\n"+code+"\n```\n")).compile()
		if (len(problems) == 0) != (want == "") || !strings.Contains(fmt.Sprint(problems), want) {
			t.Errorf("%q: found %v, want %q", code, problems, want)
		}
	}
}

// compile type-checks each Go block of the page.
func (p page) compile() (blocks int, problems []error) {
	for _, block := range nodes[*markdown.FencedCodeBlock](p.tree) {
		if string(block.Language(p.source)) != "go" || block.Lines().Len() == 0 {
			continue
		}
		blocks++
		code := string(block.Lines().Value(p.source))
		place := fmt.Sprintf("\n//line %s:%d\n", p.path, p.lineAt(block.Lines().At(0).Start))
		whole := packageClause.MatchString(code)
		source := place + code
		if !whole {
			declarations, statements := split(code)
			source = "package fragment" + place + declarations + "func _() error {" + place + statements + "panic(0) }"
		}
		file, err := parser.ParseFile(files, "", source, 0)
		if err == nil && !whole {
			err = addPreamble(file)
		}
		if err != nil {
			problems = append(problems, err)
			continue
		}
		config := types.Config{Importer: packages, Error: func(err error) {
			if whole || !onlyUnused.MatchString(err.Error()) {
				problems = append(problems, err)
			}
		}}
		_, _ = config.Check("block", files, []*ast.File{file}, nil) // Error has seen each problem
	}
	return blocks, problems
}

// split separates a fragment's declarations from its statements. Each keeps its line number.
func split(code string) (declarations, statements string) {
	var open string // a declaration that has yet to end
	for line := range strings.Lines(code) {
		if open == "" && !declarationStart.MatchString(line) {
			declarations, statements = declarations+"\n", statements+line
			continue
		}
		declarations, statements, open = declarations+line, statements+"\n", open+line
		if _, err := parser.ParseFile(token.NewFileSet(), "", "package p\n"+open, 0); err == nil {
			open = ""
		}
	}
	return declarations, statements
}

// addPreamble gives file the preamble's declarations, except those that it has itself.
func addPreamble(file *ast.File) error {
	preamble, err := parser.ParseFile(files, "testdata/preamble.go", nil, 0)
	if err != nil {
		return err
	}
	own := map[string]bool{}
	for _, declaration := range file.Decls {
		switch d := declaration.(type) {
		case *ast.FuncDecl:
			own[d.Name.Name] = own[d.Name.Name] || d.Recv == nil
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				own[nameOf(spec)] = true
			}
		}
	}
	for _, declaration := range preamble.Decls {
		if d, ok := declaration.(*ast.GenDecl); ok {
			d.Specs = slices.DeleteFunc(d.Specs, func(spec ast.Spec) bool { return own[nameOf(spec)] })
		}
	}
	file.Decls = append(file.Decls, preamble.Decls...)
	return nil
}

func nameOf(spec ast.Spec) string {
	switch spec := spec.(type) {
	case *ast.ImportSpec:
		return spec.Path.Value
	case *ast.TypeSpec:
		return spec.Name.Name
	default:
		return spec.(*ast.ValueSpec).Names[0].Name
	}
}

// openCompiled builds a package in the workspace, and opens its export data.
func openCompiled(path string) (io.ReadCloser, error) {
	workspace, err := filepath.Abs(filepath.Join(root, "go.work"))
	if err != nil {
		return nil, err
	}
	var complaints strings.Builder
	list := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path)
	list.Env, list.Stderr = append(os.Environ(), "GOWORK="+workspace), &complaints
	compiled, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, &complaints)
	}
	return os.Open(strings.TrimSpace(string(compiled)))
}
