package testenv

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// CheckListing compares what the program offers, a feature to a line, with the
// committed file api/NAME. A line that is gone breaks users. A new line must be
// added, which LEDGERCTL_UPDATE_API=1 does; nothing ever removes one.
func CheckListing(t *testing.T, name string, offered []string) {
	t.Helper()
	path := filepath.Join(Root(), "api", name)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	for _, line := range promised {
		if !slices.Contains(offered, line) {
			t.Errorf("promised, and gone: %s", line)
		}
	}
	if os.Getenv("LEDGERCTL_UPDATE_API") != "" {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, offered))))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range offered {
		if !slices.Contains(promised, line) {
			t.Errorf("new, and a promise for good once listed (LEDGERCTL_UPDATE_API=1 lists it): %s", line)
		}
	}
}
