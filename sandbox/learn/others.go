package learn

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/learn/watch"
	"github.com/sandform/sandform/schema"
)

// Lesson returns all that the run has taught, or why its recording is incomplete.
func (t Trial) Lesson(recording *watch.Recording, tried []egress.Entry) (Lesson, error) {
	if recording == nil {
		return Lesson{}, errors.New("the sandbox ended before it could be read")
	} else if recording.Incomplete != "" {
		return Lesson{}, errors.New(recording.Incomplete)
	}
	l, network := t.files(recording), t.Declared.Network
	var outside []Grant
	for _, entry := range tried {
		asked, err := netrule.ParseAllow(entry.Target)
		switch {
		case entry.Target == egress.Others:
			return l, errors.New("it tried more hosts than the network log holds")
		case entry.Outcome == egress.Refused && entry.Remedy != "":
			l.Unseen = append(l.Unseen, "-allow '"+entry.Remedy+"'")
		case err == nil && entry.Outcome != egress.Refused && !allows(network, asked):
			outside = append(outside, Grant{Attribute: "network.allow", Value: entry.Target})
		}
	}
	outside = schema.SortSet(outside)
	for _, port := range slices.Sorted(maps.Keys(recording.Listened)) {
		number, protocol, _ := strings.Cut(port, "/")
		value, err := strconv.Atoi(number)
		rule := strings.TrimSuffix(number+":"+port, "/tcp")
		switch {
		case err != nil || protocol != "tcp" && protocol != "udp":
		case slices.ContainsFunc(network.Publish, func(had schema.Port) bool { return strings.HasSuffix(string(had), ":"+port) }):
		case recording.Listened[port] && value >= 1024:
			outside = append(outside, Grant{"network.publish", rule, "the program listens here"})
		default:
			l.Hints = append(l.Hints, fmt.Sprintf(
				"it listens on %s; to publish that, it must listen on every address, and the host's port must be one that you may use", port))
		}
	}
	at := slices.IndexFunc(append(slices.Clip(l.Grants), Grant{}), func(g Grant) bool { return g.Attribute != "filesystem.write" })
	l.Grants = slices.Insert(l.Grants, at, outside...)
	return l, nil
}

func allows(network schema.Connectivity, asked netrule.Rule) bool {
	return slices.ContainsFunc(network.Allow, func(text schema.Allowed) bool {
		rule, _ := netrule.ParseAllow(string(text))
		return rule.HasPort(asked.Low, asked.Protocol) && (rule.HasName(asked.Name) || rule.Addresses.Contains(asked.Addresses.Addr()))
	})
}

// variableUse matches how Python, JavaScript, Go, Ruby, Perl and shells name a variable.
var variableUse = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:(?i:getenv|LookupEnv|environ\.get|environ|process\.env|ENV\.fetch|\bENV)(?:[(\[{]\s*["']?|\.)|\$\{?)([A-Z][A-Z0-9_]{2,})\b`)
})

// variablesIn returns the names that some source files seem to read, and that the sandbox does not have.
func variablesIn(files []string, s *schema.Sandbox) (names []string) {
	const mostFiles, mostNames = 200, 20
	slices.Sort(files)
	for _, file := range files[:min(len(files), mostFiles)] {
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
			continue
		}
		text := string(head(file, 256<<10))
		if strings.Contains(text, "\x00") {
			continue
		}
		for _, match := range variableUse().FindAllStringSubmatch(text, -1) {
			name := match[1]
			_, set := s.Env[name]
			passed := slices.ContainsFunc(s.PassEnv, func(pattern string) bool { matches, _ := path.Match(pattern, name); return matches })
			secret := slices.ContainsFunc(s.Sensitive(), func(secret schema.Secret) bool { return secret.Name == name })
			if !set && !passed && !secret && !slices.Contains([]string{"HOME", "PATH", "PWD", "ENV"}, name) {
				names = append(names, name)
			}
		}
	}
	names = schema.SortSet(names)
	return names[:min(len(names), mostNames)]
}
