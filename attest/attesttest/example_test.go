package attesttest_test

import (
	"testing"

	"github.com/ledgerctl/ledgerctl/attest"
	"github.com/ledgerctl/ledgerctl/attest/attesttest"
)

func TestEphemeral(t *testing.T) {
	attesttest.Run(t, attesttest.Adapter{
		New: func(*testing.T) attest.KeyStore { return attest.Ephemeral() },
	})
}

// An adapter's package runs the contract from a test of its own.
func ExampleRun() {
	_ = func(t *testing.T) { // func TestContract(t *testing.T)
		attesttest.Run(t, attesttest.Adapter{
			New: func(*testing.T) attest.KeyStore { return attest.Ephemeral() },
		})
	}
}
