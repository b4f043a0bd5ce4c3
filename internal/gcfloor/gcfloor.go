// Package gcfloor keeps a program with a tiny heap from collecting garbage
// every few milliseconds. It is for main packages: a library leaves that choice
// to its user.
package gcfloor

// The collector counts it as live, and nothing touches its pages.
var ballast []byte

// Raise lets about 32 MiB of garbage gather between collections.
func Raise() {
	if ballast == nil {
		ballast = make([]byte, 32<<20)
	}
}
