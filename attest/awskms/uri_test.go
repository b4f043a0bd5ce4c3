package awskms

import "testing"

func FuzzParseURI(f *testing.F) {
	f.Add("awskms:///alias/audit?wrap=arn:aws:kms:eu-west-1:111122223333:key/1234-abcd")
	f.Fuzz(func(t *testing.T, uri string) {
		sign, wrap, err := parseURI(uri)
		if err != nil {
			return
		}
		if signAgain, wrapAgain, err := parseURI((&store{signARN: sign, wrapARN: wrap}).URI()); signAgain != sign || wrapAgain != wrap {
			t.Errorf("%q became %q and %q: %v", uri, signAgain, wrapAgain, err)
		}
	})
}
