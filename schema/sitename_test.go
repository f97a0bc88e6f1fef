package schema

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSiteSpellings(t *testing.T) {
	for written, want := range map[string]string{
		"unix:///run//x/../docker.sock": "unix:///run/docker.sock",
		"tcp://LocalHost":               "tcp://localhost:2375",
		"tcp://[0:0::1]:02375/":         "tcp://[::1]:2375",
		"ssh://me@Box/":                 "ssh://me@Box",
		"ssh://[::1]":                   "ssh://[::1]",
		"ssh://box:22/run//d.sock":      "ssh://box:22/run/d.sock",
		"docker":                        "context://docker",
	} {
		if site, err := engineSite(written, ""); site.Name != want {
			t.Errorf("%s is %q (%v), want %s", written, site.Name, err, want)
		}
	}
	for _, text := range []string{
		"", "ssh://-V", "ssh://-l@box", "ssh://me:pw@box", "ssh://box/a;b", "ssh://box?x", "ssh://a b", "ssh://[::1%25a]", "ssh://box:0", "ssh://", "tcp://box:2375",
		"tcp://127.0.0.1", "ssh://box?certificates=./c", "unix://relative", "http://box", "context://-x", "context://ssh://box",
		"kubernetes://c", "kubernetes:///ns", "kubernetes://c/NS",
	} {
		if site, err := ParseSite(text); err == nil {
			t.Errorf("%q was taken for %v", text, site)
		}
	}
	site, err := ParseSite("kubernetes://arn:aws:eks:cluster/main/team")
	if context, namespace := site.Cluster(); context != "arn:aws:eks:cluster/main" || namespace != "team" {
		t.Errorf("got %q and %q: %v", context, namespace, err)
	}
}

func TestRecordsLeadBackToTheSite(t *testing.T) {
	parts := rapid.SampledFrom([]string{"box", "A", "-", "@", ":", "22", "/", "..", " ", "?", "[::1]", "127.0.0.1", "$", "%2d", "\n"})
	rapid.Check(t, func(t *rapid.T) {
		written := rapid.SampledFrom([]string{"", "ssh://", "tcp://", "unix:///"}).Draw(t, "scheme") + strings.Join(rapid.SliceOfN(parts, 1, 4).Draw(t, "parts"), "")
		site, err := engineSite(written, rapid.SampledFrom([]HostPath{"", "./tls", "~/tls"}).Draw(t, "certificates"))
		if err != nil {
			return
		}
		if again, err := ParseSite(site.String()); again != site {
			t.Fatalf("%v came back as %v: %v", site, again, err)
		}
		if strings.HasPrefix(site.Name, "ssh://-") || strings.HasPrefix(site.Name, "ssh:") && strings.ContainsAny(site.Name, " $\n%") {
			t.Fatalf("%q would reach ssh", site.Name)
		}
	})
}
