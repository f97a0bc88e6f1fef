package plan

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandform/sandform/schema"
)

type secretValue struct {
	value   []byte
	version string
}

// readSecrets gives each secret its version. One with no value here keeps the version that it has.
func (p *planner) readSecrets(c *Change) {
	s := c.Desired.Sandbox
	c.Request.Passed = passed(s)
	sensitive := s.Sensitive()
	if len(sensitive) == 0 {
		return
	}
	defer s.SetVersions(sensitive)
	c.Request.Secrets, c.unread = map[string][]byte{}, map[string]error{}
	for i, secret := range sensitive {
		value, err := p.secretValue(c, secret)
		if err != nil {
			c.unread[secret.Name] = err
			if c.Object != nil {
				applied := c.Object.Spec.Sandbox.Sensitive()
				if at := slices.IndexFunc(applied, func(other schema.Secret) bool { return other.String() == secret.String() }); at >= 0 {
					sensitive[i].Version = applied[at].Version
				}
			}
			continue
		}
		identity := secret.Name + "\x00" + string(value) // instances mostly share it, and a version is slow to make
		known, cached := p.secrets[identity]
		if !cached {
			known = secretValue{value, schema.SecretVersion(p.Config.Project.Name, secret.Name, value)}
			p.secrets[identity] = known
		}
		sensitive[i].Version, c.Request.Secrets[secret.Name] = known.version, known.value
	}
}

func (p *planner) secretValue(c *Change, secret schema.Secret) ([]byte, error) {
	value, err := secret.Value(p.Config.Anchors)
	if err != nil {
		p.Unchecked = append(p.Unchecked, fmt.Sprintf("the %s %s of %s: %s", blockOf(secret), secret.Name, c.Address.Block(), err))
	}
	return value, err
}

func blockOf(secret schema.Secret) string {
	if secret.As == schema.AsCredential {
		return "credential"
	}
	return "secret"
}

// passed returns the variables that pass_env takes from this process. No pattern takes a credential's.
func passed(s *schema.Sandbox) []string {
	if len(s.PassEnv) == 0 {
		return nil
	}
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		withheld := slices.ContainsFunc(s.Credentials, func(c schema.Credential) bool { return name == c.FromEnv || name == c.Name })
		return withheld || !slices.ContainsFunc(s.PassEnv, func(pattern string) bool {
			matches, _ := path.Match(pattern, name) // the schema allows only * and ?
			return matches
		})
	})
}

// RequireSecrets returns an error if a sandbox that is to be made has a secret with no value.
func (p *Plan) RequireSecrets() error {
	var report schema.Report
	for _, c := range p.Changes {
		if !c.Action.Makes() || len(c.unread) == 0 {
			continue
		}
		s := c.Desired.Sandbox
		for i, secret := range s.Sensitive() {
			if err := c.unread[secret.Name]; err != nil {
				at := c.Resource.Where("secret", secret.String())
				if i >= len(s.Secrets) {
					at = c.Resource.Where("credential", s.Credentials[i-len(s.Secrets)].String())
				} else if secret.FromEnv == "" && secret.FromFile == "" {
					at = c.Resource.Where("env", "")
				}
				report.Fail(at, "No value for the "+blockOf(secret)+" "+secret.Name,
					"%s Apply needs it to create %s.", schema.Sentence(err), c.Address)
			}
		}
	}
	if len(report.Diagnostics) == 0 {
		return nil
	}
	return &schema.Mistakes{Diagnostics: report.Diagnostics, Sources: p.Config.Sources}
}

// SecretsKnown reports whether Request has the value of each of the sandbox's secrets.
func (c *Change) SecretsKnown() bool { return len(c.unread) == 0 }
