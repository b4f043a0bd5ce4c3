package main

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
	"strings"
	"testing"

	"github.com/ledgerctl/ledgerctl/internal/testenv"
)

// snippetScope is what the Go of the manual may use without declaring it.
const snippetScope = `package manual

import (
	"context"
	"errors"
	"log"
	"testing"

	"github.com/ledgerctl/ledgerctl/host"
	"github.com/ledgerctl/ledgerctl/ledger"
	"github.com/ledgerctl/ledgerctl/replay"
	"github.com/ledgerctl/ledgerctl/replay/replaytest"
	"github.com/ledgerctl/ledgerctl/replay/run"
)

var (
	ctx           context.Context
	t             *testing.T
	l             *ledger.Ledger
	first, second *ledger.Reader
	callOpenAI    host.Provider
	pack          = run.ContextBuilt{}.Context
	buildRequest  = host.Call{}.Body
	show          = host.Call{}.Show
)
`

func TestDocsGoCompiles(t *testing.T) {
	source := snippetScope
	for _, page := range pages() {
		for _, block := range pageBlocks(t, page) {
			if block.language == "go" {
				source += fmt.Sprintf("func _() {\n//line %s#%s:1\n%s}\n", page, block.anchor, block.text)
			}
		}
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	goTool := testenv.Program(t, "go")
	compiled := func(path string) (io.ReadCloser, error) {
		name, err := exec.Command(goTool, "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(name)))
	}
	// The imports that nothing uses are errors, so this cannot pass on no snippets.
	checker := types.Config{Importer: importer.ForCompiler(files, "gc", compiled), Error: func(err error) {
		if !strings.Contains(err.Error(), "declared and not used") {
			t.Error(err)
		}
	}}
	_, _ = checker.Check("manual", files, []*ast.File{file}, nil) // Error had them all
}
