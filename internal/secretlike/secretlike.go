// Package secretlike tells which environment variables look like secrets.
package secretlike

import (
	"net/url"
	"slices"
	"strings"
)

var (
	secretWords = []string{
		"PASSWORD", "PASSWD", "PASS", "PASSPHRASE", "SECRET", "TOKEN", "APIKEY", "API_KEY", "PRIVATE_KEY", "ACCESS_KEY", "SECRET_KEY", "CREDENTIALS",
	}
	secretPrefixes = []string{"-----BEGIN ", "ghp_", "github_pat_", "glpat-", "xoxb-", "sk-ant-", "sk-proj-"}
)

// Likely is for warnings, so it would rather miss one.
func Likely(name, value string) bool {
	if address, err := url.Parse(value); err == nil && address.User != nil {
		if password, _ := address.User.Password(); password != "" {
			return true
		}
	}
	if slices.ContainsFunc(secretPrefixes, func(prefix string) bool { return strings.HasPrefix(value, prefix) }) {
		return !strings.HasPrefix(value, "-----BEGIN ") || strings.Contains(value, "PRIVATE KEY")
	}
	upper := "_" + strings.ToUpper(name)
	named := strings.HasSuffix(upper, "PASSWORD") || slices.ContainsFunc(secretWords, func(word string) bool { return strings.HasSuffix(upper, "_"+word) })
	return named && !isSwitch(value) && !strings.HasPrefix(value, "/")
}

func isSwitch(value string) bool {
	return slices.Contains([]string{"", "0", "1", "true", "false", "yes", "no"}, strings.ToLower(value))
}

// Possibly is for what must not be printed, so it would rather withhold too much.
func Possibly(name, value string) bool {
	holds := func(text, words string) bool {
		return slices.ContainsFunc(strings.Fields(words), func(word string) bool { return strings.Contains(text, word) })
	}
	name = "_" + strings.ToUpper(name) + "_"
	namesFile := strings.HasPrefix(value, "/") && holds(name, "_FILE_ _PATH_ _DIR_ _SOCK_")
	named := holds(name, "PASS SECRET TOKEN KEY_ KEYS_ CREDENTIAL PWD_ _PW_ _AUTH_ _AUTHORIZATION_ _DSN_ _SALT_ _COOKIE_ WEBHOOK PRIVATE")
	beforeHost, _, hasAt := strings.Cut(value, "@")
	hasLogin := hasAt && strings.Contains(beforeHost, ":") // also in what is no URL, as in user:password@tcp(db)
	return Likely(name[1:len(name)-1], value) || named && !isSwitch(value) && !namesFile || hasLogin ||
		holds(strings.ToLower(value), `password= password": pwd= secret= secret": token= token": key= key": private_key`)
}
