// Package home remembers, outside any ledger, the public keys that this user
// made. They are what verification trusts when it is given no others.
package home

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/internal/trustfile"
	"github.com/ledgerctl/ledgerctl/internal/vfs"
)

const suffix = ".pub"

func dir() (string, error) {
	home, err := attest.Home()
	return filepath.Join(home, "trusted"), err
}

func read(path string) ([]attest.Key, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return trustfile.ParseKeys(path, data)
}

// Keys returns every remembered key.
func Keys() (keys []attest.Key, err error) {
	dir, err := dir()
	if err != nil {
		return nil, nil //nolint:nilerr // with no home, nothing is remembered
	}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == suffix && err == nil {
			var more []attest.Key
			more, err = read(filepath.Join(dir, entry.Name()))
			keys = append(keys, more...)
		}
	}
	return keys, err
}

// Remember adds a key to those of its origin.
func Remember(key attest.Key) error {
	_, err := update(key, true)
	return err
}

// Start makes a new ledger's key the only one of its origin, and returns the
// keys of an earlier ledger of that name that it displaces.
func Start(key attest.Key) (displaced []attest.Key, err error) {
	displaced, err = update(key, false)
	return slices.DeleteFunc(displaced, key.Equal), err
}

func update(key attest.Key, keep bool) (earlier []attest.Key, err error) {
	dir, err := dir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, fmt.Sprintf("%.16x%s", sha256.Sum256([]byte(key.Name())), suffix))
	if earlier, err = read(path); err != nil {
		return nil, err
	}
	var text []byte
	for _, other := range earlier {
		if keep && !other.Equal(key) {
			text = fmt.Appendln(text, other)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return earlier, vfs.WriteFile(vfs.OS, path, fmt.Appendln(text, key))
}
