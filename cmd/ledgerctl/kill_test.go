package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ledgerctl/ledgerctl/ledger"
)

func TestKillLosesNoAcknowledgedRow(t *testing.T) {
	t.Setenv("LEDGERCTL_HOME", t.TempDir())
	run := func(args ...string) {
		t.Helper()
		if out, err := exec.Command("ledgerctl", args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	for _, sign := range []string{"row", "commit"} {
		dir := filepath.Join(t.TempDir(), "L")
		run("init", dir, "--sign", sign)
		var acks []ledger.Ack
		for round := range 4 {
			acks = append(acks, appendUntilKilled(t, dir, round, 1+round*400)...)
			run("verify", dir)
			reader := ledger.NewReader(ledger.Dir(dir), ledger.Options{})
			for _, ack := range acks {
				e, err := reader.Entry(t.Context(), ack.Seq)
				if err == nil {
					_, err = reader.Payload(t.Context(), e)
				}
				if err != nil || e.Hash != ack.Hash {
					t.Fatalf("acknowledged row %d is lost: %v", ack.Seq, err)
				}
			}
			if err := reader.Close(); err != nil {
				t.Fatal(err)
			}
		}
		run("recover", dir)
		run("verify", dir, "--open")
	}
}

// appendUntilKilled feeds calls without pause, and kills the writer once it has
// acknowledged enough of them.
func appendUntilKilled(t *testing.T, dir string, round, enough int) (acks []ledger.Ack) {
	writer := exec.Command("ledgerctl", "append", dir, "--json")
	in, _ := writer.StdinPipe() // Start reports what is wrong
	out, _ := writer.StdoutPipe()
	if err := writer.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		for n, err := 0, error(nil); err == nil && n < 100_000; n++ {
			_, err = fmt.Fprintf(in, `{"sessionId":"s%d","turnId":"t%d","seqWithinTurn":%d,"model":"m","request":{"n":%[3]d}}`+"\n", n/10, round, n)
		}
	}()
	for lines := bufio.NewScanner(out); lines.Scan(); {
		var ack ledger.Ack
		if json.Unmarshal(lines.Bytes(), &ack) == nil && ack.Seq > 0 {
			if acks = append(acks, ack); len(acks) == enough {
				_ = writer.Process.Kill() // Wait tells
			}
		}
	}
	if err := writer.Wait(); err == nil || len(acks) < enough {
		t.Fatalf("the writer was not killed at work: %v, after %d rows", err, len(acks))
	}
	return acks
}
