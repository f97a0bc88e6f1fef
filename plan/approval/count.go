package approval

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// Count fills in who has approved a plan's gated changes, from the checkout's approvals and by the rule in force.
// Each change is counted alone, so an approval outlasts an apply that got halfway, and several can be applied at once.
func Count(ctx context.Context, p *plan.Plan, now time.Time) error {
	if p.Approval == nil {
		return nil
	}
	dir := filepath.Join(p.Config.Anchors.Dir, Folder)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	t := &tally{plan: p, now: now, spent: map[string]time.Time{}, seen: map[[2]string]bool{}, signers: map[string][]string{}}
	for _, site := range p.Sites {
		maps.Copy(t.spent, site.Record.Spent)
	}
	for _, change := range p.Approval.Changes {
		t.digests = append(t.digests, change.Digest(p.Config.Project.Name))
	}
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !strings.HasSuffix(entry.Name(), extension) {
			continue
		}
		if err := t.add(ctx, filepath.Join(dir, entry.Name())); errors.Is(err, errNoOpenSSH) || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		} else if err != nil {
			p.Approval.Ignored = append(p.Approval.Ignored, fmt.Sprintf("%s/%s: %s", Folder, entry.Name(), err))
		}
	}
	fewest := slices.MinFunc(t.digests, func(a, b string) int { return len(t.signers[a]) - len(t.signers[b]) })
	p.Approval.Signers = append([]string{}, schema.SortSet(t.signers[fewest])...)
	return nil
}

type tally struct {
	plan    *plan.Plan
	now     time.Time
	digests []string // of the gated changes
	spent   map[string]time.Time
	seen    map[[2]string]bool  // a digest, and a name or a key that has approved it
	signers map[string][]string // by digest
}

// add counts one file, or says why it does not count. One that is about other changes is passed over.
func (t *tally) add(ctx context.Context, path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	s, ok := parse(string(text))
	if !ok && strings.HasPrefix(string(text), headingStem) {
		return errors.New("it is cut short, or from a newer Sandform; approve again, or upgrade this one")
	} else if !ok || s.project != t.plan.Config.Project.Name {
		return nil
	}
	sum := sha256.Sum256(text)
	tokenOf := func(digest string) string { return fmt.Sprintf("%x", sha256.Sum256(append(sum[:], digest...)))[:24] }
	if !slices.ContainsFunc(t.digests, func(digest string) bool { return s.digests[digest] }) {
		for _, address := range t.plan.Approval.Gated {
			if digest := s.named[string(address)]; digest != "" && t.spent[tokenOf(digest)].IsZero() && t.now.Before(s.expires) {
				return fmt.Errorf("it is for another change to %s", address)
			}
		}
		return nil
	}
	if !t.now.Before(s.expires) {
		return fmt.Errorf("it expired on %s", s.expires.Format(time.RFC3339))
	}
	names, key, err := verify(ctx, string(text), path+".sig", t.plan.Rule())
	if err != nil {
		return err
	}
	why := errors.New("it has been used")
	for i, digest := range t.digests {
		token := tokenOf(digest)
		if _, used := t.spent[token]; used || !s.digests[digest] {
			continue
		}
		change, identities := t.plan.Approval.Changes[i], append(slices.Clip(names), key)
		t.plan.Consents = append(t.plan.Consents, plan.Consent{Address: change.Address, Site: change.Site, Signer: names[0], Token: token, Expires: s.expires})
		// Two keys of one person count once, and so does one key under two names.
		if !slices.ContainsFunc(identities, func(who string) bool { return t.seen[[2]string{digest, who}] }) {
			t.signers[digest], why = append(t.signers[digest], names[0]), nil
		} else if why != nil {
			why = fmt.Errorf("%s has approved already", names[0])
		}
		for _, who := range identities {
			t.seen[[2]string{digest, who}] = true
		}
	}
	return why
}

// verify returns the names that the rule has for whoever signed text, and the fingerprint of their key.
func verify(ctx context.Context, text, signaturePath string, rule *schema.Approval) (names []string, key string, err error) {
	if info, err := os.Lstat(signaturePath); err != nil || !info.Mode().IsRegular() {
		return nil, "", errors.New("it has no .sig file beside it")
	}
	armoured, err := textfile.Read(signaturePath)
	if err != nil {
		return nil, "", err
	}
	dir, err := os.MkdirTemp("", "sandform-approval-")
	if err != nil {
		return nil, "", err
	}
	defer os.RemoveAll(dir)
	allowed, signature := filepath.Join(dir, "signers"), filepath.Join(dir, "signature")
	if err := errors.Join(os.WriteFile(allowed, []byte(strings.Join(rule.Keys, "\n")+"\n"), 0o600), os.WriteFile(signature, armoured, 0o600)); err != nil {
		return nil, "", err
	}
	found, err := sshKeygen(ctx, "", "find-principals", "-s", signature, "-f", allowed)
	if errors.Is(err, errNoOpenSSH) {
		return nil, "", err
	} else if names = strings.FieldsFunc(found, func(r rune) bool { return r == '\n' || r == '\r' }); len(names) == 0 {
		return nil, "", errors.New("it is not signed by one of the signers last applied")
	}
	verdict, err := sshKeygen(ctx, text, "verify", "-n", Namespace, "-s", signature, "-f", allowed, "-I", names[0])
	if err != nil {
		return nil, "", fmt.Errorf("it is not what %s signed, or their key may not sign for %s", names[0], Namespace)
	}
	return names, strings.TrimSpace(verdict[strings.LastIndexByte(verdict, ' ')+1:]), nil
}
