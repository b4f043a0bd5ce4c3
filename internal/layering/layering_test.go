// Package layering tests which package may import which.
package layering

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ledgerctl/ledgerctl/internal/testenv"
)

const module = "github.com/ledgerctl/ledgerctl/"

// A public package imports, also through internal ones, only from layers
// before its own.
var layers = [][]string{
	{"fingerprint", "redact", "attest", "replay/run"},
	{"chain", "attest/attesttest"},
	{"ledger"},
	{"attest/awskms", "attest/vault", "ledger/postgres", "ledger/storetest"},
	{"capture", "export"},
	{"replay"},
	{"host", "replay/replaytest"},
	{"cmd/ledgerctl"},
}

// Only a program that imports an adapter pays for these.
var heavy = []string{"github.com/aws/", "github.com/hashicorp/vault", "github.com/jackc/"}

func layerOf(name string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
}

func TestImports(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = testenv.Root()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		name := strings.TrimPrefix(fields[0], module)
		layer := layerOf(name)
		if layer < 0 {
			if len(fields) > 1 && !strings.Contains(name, "internal/") && !strings.HasPrefix(name, "examples/") {
				t.Errorf("%s is in no layer", name)
			}
			continue
		}
		checked++
		for _, dep := range fields[1:] {
			if own, ours := strings.CutPrefix(dep, module); ours && layerOf(own) >= layer {
				t.Errorf("%s imports %s", name, own)
			}
			if layer != 3 && name != "cmd/ledgerctl" && slices.ContainsFunc(heavy, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s imports %s", name, dep)
			}
		}
	}
	if want := len(slices.Concat(layers...)); checked != want {
		t.Errorf("found %d of the %d packages", checked, want)
	}
}
