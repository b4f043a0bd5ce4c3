package storetest_test

import (
	"path/filepath"
	"testing"

	"github.com/ledgerctl/ledgerctl/ledger"
	"github.com/ledgerctl/ledgerctl/ledger/storetest"
)

func TestDirectory(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() ledger.Store {
		dir := filepath.Join(t.TempDir(), "L")
		return func() ledger.Store { return ledger.Dir(dir) }
	})
}

// A store's own tests call Run with a way to open it in an empty place.
func ExampleRun() {
	_ = func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) func() ledger.Store {
			dir := t.TempDir()
			return func() ledger.Store { return ledger.Dir(dir) }
		})
	}
}
