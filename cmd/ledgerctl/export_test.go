package main

import (
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	"github.com/rogpeppe/go-internal/testscript"
)

// TestExportScripts adds an age key: $RECIPIENT, and its secret in the file
// $IDENTITY, as Notepad would save it.
func TestExportScripts(t *testing.T) {
	params := scriptParams("testdata/export")
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		identity, err := age.GenerateX25519Identity()
		if err != nil {
			return err
		}
		path := filepath.Join(env.WorkDir, "identity.txt")
		env.Setenv("RECIPIENT", identity.Recipient().String())
		env.Setenv("IDENTITY", path)
		if err := os.WriteFile(path, []byte("\ufeff# mine\r\n"+identity.String()+" \r\n"), 0o600); err != nil {
			return err
		}
		return setup(env)
	}
	testscript.Run(t, params)
}
