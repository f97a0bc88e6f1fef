package schema

import (
	"bytes"
	"cmp"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/sandform/sandform/internal/textfile"
)

// takeSecrets turns the sensitive entries of an env value into secrets, and returns the others.
func (s *Sandbox) takeSecrets(env cty.Value) cty.Value {
	entries, marks := env.Unmark()
	if t := entries.Type(); !entries.IsKnown() || entries.IsNull() || !t.IsMapType() && !t.IsObjectType() {
		return env
	}
	plain := map[string]cty.Value{}
	for key, entry := range entries.Elements() {
		entry = entry.WithMarks(marks)
		bare, from := entry.UnmarkDeep()
		var variables []string
		for mark := range from {
			if mark, _ := mark.(sensitive); mark.variable != "" {
				variables = append(variables, "SF_VAR_"+mark.variable)
			}
		}
		secret := Secret{Name: key.AsString(), As: AsEnv, madeOf: strings.Join(SortSet(variables), " and $")}
		bare, err := convert.Convert(bare, cty.String)
		switch {
		case !entry.ContainsMarked() || err != nil:
			plain[key.AsString()] = entry
		case !bare.IsKnown():
			s.Secrets = append(s.Secrets, secret)
		case !bare.IsNull():
			secret.inline = new(bare.AsString())
			s.Secrets = append(s.Secrets, secret)
		}
	}
	return cty.ObjectVal(plain)
}

// Traced returns the secrets with each sensitive value named by its variables, so that a review can tell one from another.
func Traced(secrets []Secret) []Secret {
	secrets = slices.Clone(secrets)
	for i, secret := range secrets {
		secrets[i].FromEnv = cmp.Or(secret.FromEnv, secret.madeOf)
	}
	return secrets
}

// Value reads the secret. Its error never holds the value.
func (s Secret) Value(anchors Anchors) (value []byte, err error) {
	switch {
	case s.FromEnv != "":
		// CI systems set a secret that they withhold to nothing, so that counts as unset.
		if value = []byte(os.Getenv(s.FromEnv)); len(value) == 0 {
			return nil, fmt.Errorf("$%s is not set", s.FromEnv)
		}
	case s.FromFile != "" && s.As == AsFile:
		return textfile.ReadBytes(anchors.Abs(s.FromFile))
	case s.FromFile != "":
		if value, err = textfile.ReadValue(anchors.Abs(s.FromFile)); err != nil {
			return nil, err
		}
	case s.inline != nil:
		value = []byte(*s.inline)
	default:
		return nil, fmt.Errorf("the sensitive variable behind %s has no value", s.Name)
	}
	if s.As == AsCredential {
		return headerValue(s.Name, value)
	}
	const longestVariable = 128 << 10 // the kernel's MAX_ARG_STRLEN
	if s.As == AsEnv && (bytes.IndexByte(value, 0) >= 0 || len(s.Name)+len(value)+2 > longestVariable) {
		return nil, fmt.Errorf(`%s is binary or over 128 KiB, so it needs as = "file"`, s.Name)
	}
	return value, nil
}

func headerValue(name string, value []byte) ([]byte, error) {
	const longest = 16 << 10
	value = bytes.TrimSpace(value) // a header would lose it anyway
	if len(value) == 0 || len(value) > longest || bytes.ContainsFunc(value, unicode.IsControl) {
		return nil, fmt.Errorf("%s goes into a header, so it must be one line of at most 16 KiB", name)
	}
	return value, nil
}

// SecretVersion returns a digest that tells a rotated value from the last one.
// It is slow and short, so it is of little use for guessing the value.
func SecretVersion(project, name string, value []byte) string {
	const rounds, length = 100_000, 16
	key, err := pbkdf2.Key(sha256.New, string(value), []byte("sandform secret\x00"+project+"\x00"+name), rounds, length)
	if err != nil {
		panic(err) // only for parameters that FIPS mode forbids, and these are not
	}
	return hex.EncodeToString(key[:4])
}
