package textfile

import "testing"

func TestClean(t *testing.T) {
	for saved, want := range map[string]string{
		"":                             "",
		"\ufeffa\r\nb\r":               "a\nb\r",
		"\xff\xfe\xe9\x00\r\x00\n\x00": "é\n",
		"\xfe\xff\x00a\x00":            "a\ufffd",
		"caf\xe9\x00\n":                "caf\xe9\x00\n",
		"\ufeffcaf\xe9":                "caf\xe9",
	} {
		if got := string(Clean([]byte(saved))); got != want {
			t.Errorf("%q became %q, want %q", saved, got, want)
		}
	}
}
