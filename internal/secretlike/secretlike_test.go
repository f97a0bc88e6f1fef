package secretlike

import "testing"

func TestWhatLooksSecret(t *testing.T) {
	for _, c := range []struct {
		name, value      string
		likely, possibly bool
	}{
		{"DB_PASSWORD", "x", true, true},
		{"URL", "postgres://me:x@db/shop", true, true},
		{"ANYTHING", "ghp_x", true, true},
		{"DB_PASSWORD", "/starts-with-a-slash", false, true},
		{"STRIPE_KEY", "x", false, true},
		{"MYSQL_PWD", "x", false, true},
		{"DATABASE", "me:x@tcp(db)/shop", false, true},
		{"CONNECTION", "host=db Password=x", false, true},
		{"DB_PASSWORD_FILE", "/run/secrets/db", false, false},
		{"USE_TOKEN", "true", false, false},
		{"AUTHOR", "me@example.com", false, false},
		{"KEYBOARD", "us", false, false},
	} {
		if likely, possibly := Likely(c.name, c.value), Possibly(c.name, c.value); likely != c.likely || possibly != c.possibly {
			t.Errorf("%s=%s: likely %t, possibly %t", c.name, c.value, likely, possibly)
		}
	}
}
