package redact_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/nyaruka/phonenumbers"
)

// In these sentences «» marks what must be replaced.
var sentences = map[string][]string{
	"email": {
		"Write to «bob@example.com».", "<«first.last+tag@mail.example.co.uk»>", "mailto:«a@b.io»?subject=x", "«o'brien@example.ie»",
		"'«bob@example.com»', u'«eve@example.com»'", "«JOSÉ.müller@bücher.example»", "«иван@пример.рф»", "请联系«bob@example.com»谢谢",
		"«用户@例子.公司»", "«bob＠example.com»", "«bob@exam\u200bple.com»", "wait...«bob@example.com»", "«a@x.com»,«b@y.org»;«c@z.net»",
		"«4155550142@txt.example.net»", "https://«bob@example.com»/x", "«bob@example.xn--p1ai»",
	},
	"card": {
		"«4111111111111111»", "pay with «4111 1111 1111 1111» 12/28 123", "«5555-5555-5555-4444».", "«3782 822463 10005»", "«3056 930902 5904»",
		"«6011.1111.1111.1117»", "«4111\u00a01111\u00a01111\u00a01111»", "«4111 – 1111 – 1111 – 1111»", "«４１１１１１１１１１１１１１１１»",
		"1,«4111111111111111»,2", "«4222222222222»", "card «6304 2737 3398»", "«2223003122003222» and «6200000000000005»",
		"«4111111111111111» «5555555555554444»", "«4111 1111 1111 1111» «5555 5555 5555 4444»", "card «41 11 11 11 11 11 11 11»",
		"卡号«4111111111111111»。", "order paid by «4111111111111111»", "visa«4111111111111111»", "«4111111111111111»/12/28",
	},
	"iban": {
		"«GB82WEST12345698765432»", "«GB43BAQM6117708083699»", "IBAN:«DE89 3704 0044 0532 0130 00» BIC", "«fr14 2004 1010 0505 0001 3m02 606»", "«NO93-8601-1117-947».",
		"«MT84MALT011000012345MTLCAST001S»", "«BE68 5390 0754 7034» from", "IBAN«NL91ABNA0417164300»", "«CH93\u00a00076\u00a02011\u00a06238\u00a05295\u00a07»",
	},
	"ssn": {"«123-45-6789»", "SSN «123456789»", "social security number: «123 45 6789».", "it is «123.45.6789»", "SSN#«987-65-4321»", "«123‑45‑6789»"},
	"ip": {
		"«8.8.8.8».", "http://«10.0.0.12»:8080/x", "«192.168.1.0»/24", "«10.0.0.1»-«10.0.0.9»", "«1.2.3.4» «5.6.7.8»", "«192.168.001.010»",
		"«2001:db8::1»", "[«2001:0DB8:85a3:0000:0000:8a2e:0370:7334»]:443", "«fe80::1ff:fe23:4567:890a»%eth0", "«::ffff:192.0.2.128»",
		"source:«2001:db8::8a2e:370:7334».", "«2001:db8::»/32", "from «2606:4700:4700::1111»: refused", "IP «10.1.2.3».51234 > x",
	},
	"phone": {
		"«+14155550142»", "«+44 (0)20 7946 0958»", "«+49 30 901820»", "«+33 6 12 34 56 78» 24 hours", "«+91-98765-43210»", "«+81 3-1234-5678»",
		"«(+34) 612 345 678»", "«+7 (495) 123-45-67»", "«+39 06 6988 4857»", "«0044 20 7946 0958»", "«011 44 20 7946 0958»", "«+1.4155550142»", "«+(371) 65495028»", "reach her on «99373713»",
		"«(415) 555-0142»", "«415.555.0142 ext. 12»", "«1-800-555-0199»", "«415-555-0142x4587»,", "it is «415 555 0142»", "(«415-555-0142»)",
		"«020 7946 0958»", "«06.12.34.56.78»", "«(02) 9876 5432»", "«(11) 91234-5678»", "«090-1234-5678»", "«030/12345678»",
		"Tel: «5550142»", "call me at «555-0142» or «555-0143»", "My number is «4155550142».", "«612 345 678» (mobile)", "Office: «555 0142»",
		"电话：«13812345678»", "Телефон: «8 912 345-67-89»", "هاتف «٠٥٠١٢٣٤٥٦٧»", "tel:«+1-201-555-0123;ext=4»", "«415-555-0142» «415-555-0143»",
		"«4155550142» is my phone", "Phone: «555 0142» / «555 0143»",
	},
	"secret": {
		"«sk-" + filler + "»", "key «sk-proj-" + filler + "_a-b».", "«sk-ant-api03-" + filler + "»", "«AIza" + filler + "abc»", "«xai-" + filler + "»",
		"«AKIA" + "IOSFODNN7EXAMPLE»", "aws_secret_access_key = «" + filler + "/K7+Ab»", "«ghp_" + filler + "abcd»", "«github_pat_" + filler + "_x»",
		"«gsk_" + filler + "»", "«hf_" + filler + "»", "«xoxb-" + "1234-5678-" + filler + "»", "«sk_live_" + filler + "»",
		"«eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxIn0." + filler + "».", "curl -H 'Authorization: Bearer «abc.def-123»'", "use bearer «" + filler + "==»",
		"Authorization: Basic «dXNlcjpwYXNz»", "authorization: token «abcdefgh»", "postgres://app:«p@ss%2Fword»@db.example.com:5432/x", "redis://:«hunter»@cache",
		"a «-----BEGIN RSA " + "PRIVATE KEY-----\n" + filler + "\nab==\n-----END RSA PRIVATE KEY-----» b",
		"«-----BEGIN " + "PRIVATE KEY-----\n" + filler + "\nab»", `k = '«-----BEGIN EC ` + `PRIVATE KEY-----\n` + filler + `\n-----END EC PRIVATE KEY-----»\n'`,
		"DB_PASSWORD=«hunter»", `password = "«correct horse»"`, "Password: «hunter2»", "https://x.test/a?key=«" + filler + "»&b=1", "x-api-key: «" + filler + "»",
		"Server=db;Password=«hunter»;", "my password is «Tr0ub4dor!3».", "API key: «" + filler + "»",
	},
}

func TestDetectors(t *testing.T) {
	mark := regexp.MustCompile(`(?s)«.*?»`)
	pii, secrets := newScrubber(t, "pii", ""), newScrubber(t, "secrets", "")
	for kind, list := range sentences {
		for _, sentence := range list {
			text := strings.NewReplacer("«", "", "»", "").Replace(sentence)
			want, wantOfSecrets := mark.ReplaceAllString(sentence, "<"+strings.ToUpper(kind)+">"), text
			if kind == "secret" {
				want = mark.ReplaceAllString(sentence, "[SECRET]")
				wantOfSecrets = want
			}
			checkRewrites(t, pii, [][2]string{{text, want}})
			checkRewrites(t, secrets, [][2]string{{text, wantOfSecrets}})
			var decoded struct{ Content string }
			if unmarshal(t, scrub(t, pii, `{"content":`+quote(text)+`}`).Text, &decoded); masked([]byte(decoded.Content)) != want {
				t.Errorf("in JSON, %s became %s", text, decoded.Content)
			}
		}
	}
}

func TestLookalikesAreLeftAlone(t *testing.T) {
	s := newScrubber(t, "pii", "")
	for _, text := range []string{
		"4111111111111112", "GB83WEST12345698765432", "000-12-3456", "256.1.1.1", "1.2.3.4.5", "version 1.2.3.4", "pkg==1.2.3.4", "v1.2.3.4", "Chrome/120.0.0.0",
		"127.0.0.1 ::1 0.0.0.0 255.255.255.0", "a[1::2] std::vector dead::beef 00:1A:2B:3C:4D:5E 12:30:45",
		"2026-03-01T09:30:00.123456Z", "call on 2026-03-01 09:30", "phone bought 01.03.2026", "called 3/1/26", "call me on 01-03-2026 10:30", "1700000000 1700000000000",
		"550e8400-e29b-41d4-a716-446655440000", "claude-sonnet-4-20250514", "tool call 12345678", "order number 1234567890", "call_4155550142x", "0.4111111111111111",
		"the phone costs $1299.99, 1 000 000 sold", "contact hours 2019-2024", "ISBN 978-0-306-40615-7", "1 2 3 4 5 6 7 8 9 10", "+0.12345678 +12.3456789", "x = 1 + 12345678901",
		"git@github.com:a/b.git", "logo@2x.png", "react@18.2.0", "@handle", "Smith (2019) 123-145", "ZIP 02134-1234", "the number in RFC 3.1.1.3.2.1.1", "message at 16:15:55.167-0700", "called on 20260301",
		"sk-learn sk-toggleable__label-arrow task-" + filler, "the bearer of bad news", "Bearer authentication", "Basic information", "Bearer $TOKEN", "Bearer YOUR_API_KEY",
		"password: str", "password = get_password2()", "f(password=password)", `input("Password: ") + "x"`, "api_key=os.environ['K1']", "API_KEY=${KEY}", "pg://u:${PW}@db",
		"if '-----BEGIN PRIVATE KEY-----' in x and '-----END PRIVATE KEY-----' in x:", "http://example.com:8080/a@b", "the password is incorrect",
		`{"created":1700000000,"id":4222222222222,"max_tokens":4096,"embedding":[0.4111111111111111,-4.1e-05],"token":"Hello","number":"1234567"}`,
		`{"password":{"type":"string"},"required":["password"],"nextPageToken":"` + filler + `"}`,
	} {
		if result := scrub(t, s, text); len(result.Edits) > 0 {
			t.Errorf("%s became %s", text, masked(result.Text))
		}
	}
}

func TestBase64IsLeftAlone(t *testing.T) {
	s, data := newScrubber(t, "pii", ""), make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		blob := encoding.EncodeToString(data)
		blob = blob[:999] + "-sk-" + blob[999:2000] + "/AIza" + blob[2000:3000] + "+14155550142/" + blob[3000:]
		if result := scrub(t, s, `{"data":"`+blob+`"}`); len(result.Edits) > 0 {
			t.Errorf("%d edits, the first at %d", len(result.Edits), result.Edits[0].Start)
		}
	}
}

// The sentences above were written with the detectors in mind; libphonenumber's
// own examples were not.
func TestExampleNumbersOfEveryRegion(t *testing.T) {
	s := newScrubber(t, "pii", "")
	for _, c := range []struct {
		sentence string
		format   phonenumbers.PhoneNumberFormat
		want     float64
	}{
		{"Try %s today.", phonenumbers.E164, 0.98},
		{"Try %s today.", phonenumbers.INTERNATIONAL, 0.98},
		{"My phone is %s.", phonenumbers.NATIONAL, 0.95},
		{"Call me at %s.", phonenumbers.NATIONAL, 0.85},
		{"Try %s today.", phonenumbers.NATIONAL, 0.30},
	} {
		var found, all float64
		for region := range phonenumbers.GetSupportedRegions() {
			for _, kind := range []phonenumbers.PhoneNumberType{phonenumbers.FIXED_LINE, phonenumbers.MOBILE} {
				if number := phonenumbers.GetExampleNumberForType(region, kind); number != nil {
					all++
					if masked(scrub(t, s, fmt.Sprintf(c.sentence, phonenumbers.Format(number, c.format))).Text) == fmt.Sprintf(c.sentence, "<PHONE>") {
						found++
					}
				}
			}
		}
		t.Logf("%q in format %d: %.0f of %.0f", c.sentence, c.format, found, all)
		if found/all < c.want {
			t.Errorf("%q in format %d: recall %.3f, want %.2f", c.sentence, c.format, found/all, c.want)
		}
	}
}
