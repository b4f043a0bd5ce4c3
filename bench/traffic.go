package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/ledgerctl/ledgerctl/ledger"
)

// trafficContest imports real recordings with the command itself, and compares
// the whole ledger, cache apart, with the bodies alone.
func trafficContest() contest {
	imported := sync.OnceValue(func() string {
		dir := tempDir()
		ours("", 0)(dir, 1).close()
		files := append(must(filepath.Glob(filepath.Join(*traffic, "*.yaml"))), must(filepath.Glob(filepath.Join(*traffic, "*.har")))...)
		for i := range files {
			files[i] = must(filepath.Abs(files[i]))
		}
		cmd := exec.Command("go", append([]string{"run", "./cmd/ledgerctl", "import", dir}, files...)...)
		cmd.Dir, cmd.Stderr = "..", os.Stderr
		check(cmd.Run())
		return dir
	})
	return contest{
		work: "real traffic on disk", unit: "KB", peer: "its bodies", lowerWins: true,
		ours: func() float64 {
			return bytesUnder(imported(), func(path string) bool { return !strings.Contains(path, "/cache/") }) / 1000
		},
		theirs: func() (total float64) {
			reader := ledger.NewReader(ledger.Dir(imported()), options())
			defer func() { check(reader.Close()) }()
			for e, err := range reader.Rows(ctx, ledger.Filter{}) {
				if p := must(reader.Payload(ctx, must(e, err))); p != nil {
					total += float64(len(p.Request.Body)+len(p.Response.Body)) / 1000
				}
			}
			return total
		},
	}
}
