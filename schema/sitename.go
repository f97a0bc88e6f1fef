package schema

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
)

// Site is somewhere to run. Its name says where it is, so it is the same in any checkout and under any label.
type Site struct {
	// Name is a runtime's, for its site on this machine, or else one of:
	//
	//	unix:///PATH   tcp://HOST:PORT   ssh://[USER@]HOST[:PORT][/SOCKET]   context://NAME   kubernetes://CONTEXT/NAMESPACE
	Name string
	// Certificates is the folder of TLS files for tcp://.
	Certificates HostPath
}

const (
	dockerContextPrefix = "context://"
	clusterPrefix       = "kubernetes://"
	certificatesInfix   = "?certificates="
)

// RuntimeAt returns the runtime of the site with a name.
func RuntimeAt(site string) string {
	switch {
	case strings.HasPrefix(site, clusterPrefix):
		return RuntimeKubernetes
	case strings.Contains(site, "://"):
		return RuntimeDocker
	}
	return site
}

// Declared reports whether the site comes from a site block, and is not a runtime's own.
func (s Site) Declared() bool { return RuntimeAt(s.Name) != s.Name }

// DockerContext returns the name of the Docker context that the site is, if it is one.
func (s Site) DockerContext() (string, bool) { return strings.CutPrefix(s.Name, dockerContextPrefix) }

// Cluster returns a Kubernetes site's context and namespace. Both are empty for the runtime's own site.
func (s Site) Cluster() (context, namespace string) {
	rest, declared := strings.CutPrefix(s.Name, clusterPrefix)
	if at := strings.LastIndex(rest, "/"); declared && at >= 0 {
		return rest[:at], rest[at+1:]
	}
	return "", ""
}

// String returns all that it takes to reach the site, as records keep it.
func (s Site) String() string {
	if s.Certificates == "" {
		return s.Name
	}
	return s.Name + certificatesInfix + string(s.Certificates)
}

// ParseSite is the inverse of String. It is as strict as the configuration, since what a record names is connected to.
func ParseSite(text string) (site Site, err error) {
	if madeOf(text, "") {
		return Site{Name: text}, nil
	}
	if strings.HasPrefix(text, clusterPrefix) {
		site, err = clusterSite(Site{Name: text}.Cluster())
	} else {
		address, folder, secured := strings.Cut(text, certificatesInfix)
		var certificates HostPath
		if secured {
			err = certificates.parse(folder)
		}
		if err == nil {
			site, err = engineSite(strings.TrimPrefix(address, dockerContextPrefix), certificates)
		}
	}
	if err == nil && site.String() != text {
		err = errors.New("it is not spelled as Sandform spells it")
	}
	return site, err
}

func clusterSite(context, namespace string) (Site, error) {
	switch {
	case context == "" || strings.ContainsFunc(context, func(r rune) bool { return !strconv.IsPrint(r) }):
		return Site{}, fmt.Errorf("%q is not the name of a context; pick one from kubectl config get-contexts", context)
	case !madeOf(namespace, "-") || namespace != strings.ToLower(namespace) || strings.Trim(namespace, "-") != namespace || len(namespace) > 63:
		return Site{}, errors.New("a cluster needs a namespace: 1 to 63 lower-case letters, digits and -, with no - at either end")
	}
	return Site{Name: clusterPrefix + context + "/" + namespace}, nil
}

// isWord is true of text that no program takes for an option, and no shell for more than one word.
func isWord(text, others string) bool { return madeOf(text, "_.-"+others) && text[0] != '-' }

func engineSite(address string, certificates HostPath) (site Site, err error) {
	scheme, rest, isURL := strings.Cut(address, "://")
	switch {
	case certificates != "" && (!isURL || scheme != "tcp"):
		return Site{}, errors.New("certificates are only for tcp://")
	case !isURL && isWord(address, "+"):
		return Site{Name: dockerContextPrefix + address}, nil
	case isURL && scheme == "unix":
		if !path.IsAbs(rest) || !isWord(rest, "/@+ ") {
			return Site{}, errors.New(`write a socket's absolute path, as in "unix:///var/run/docker.sock"`)
		}
		return Site{Name: "unix://" + path.Clean(rest)}, nil
	case !isURL || scheme != "tcp" && scheme != "ssh":
		return Site{}, fmt.Errorf("%q is not unix://PATH, tcp://HOST:PORT, ssh://USER@HOST or the name of a Docker context", address)
	}
	u, err := url.Parse(address)
	if err != nil || strings.ContainsAny(rest, "?#%") { // not quoted, as it may hold a password
		return Site{}, errors.New("it is not tcp://HOST:PORT or ssh://USER@HOST:PORT/SOCKET")
	}
	host, port := u.Hostname(), u.Port()
	ip, notIP := netip.ParseAddr(host)
	if notIP == nil {
		host = ip.String()
	} else if !isWord(host, "") {
		return Site{}, fmt.Errorf("%q is not a host's name", host)
	}
	if port != "" {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return Site{}, fmt.Errorf("%s is not a port", port)
		}
		port = strconv.Itoa(int(number))
	}
	socket := strings.TrimSuffix(path.Clean("/"+u.Path), "/")
	if scheme == "ssh" {
		return sshSite(u.User, host, port, socket)
	}
	host, usual := strings.ToLower(host), "2376"
	switch {
	case u.User != nil || socket != "":
		return Site{}, errors.New("tcp:// takes only a host and a port")
	case certificates == "" && !ip.IsLoopback() && host != "localhost":
		return Site{}, errors.New("without TLS anybody on the way can read its secrets and control the engine; set certificates, or use ssh://")
	case certificates == "":
		usual = "2375"
	}
	return Site{Name: "tcp://" + net.JoinHostPort(host, cmp.Or(port, usual)), Certificates: certificates}, nil
}

// sshSite keeps the host's case and a port of 22, as either may change what ssh's own configuration makes of it.
func sshSite(user *url.Userinfo, host, port, socket string) (Site, error) {
	name := "ssh://"
	switch _, hasPassword := user.Password(); {
	case hasPassword:
		return Site{}, errors.New("ssh:// takes no password; use a key or an agent")
	case user != nil && !isWord(user.Username(), "@"):
		return Site{}, fmt.Errorf("%q is not a user's name", user.Username())
	case socket != "" && !isWord(socket, "/"):
		return Site{}, fmt.Errorf("%q is not a socket's path of letters, digits, /, ., _ and -", socket)
	case user != nil:
		name += user.Username() + "@"
	}
	return Site{Name: name + strings.TrimSuffix(net.JoinHostPort(host, port), ":") + socket}, nil
}

// machineOf tells apart the sites whose ports may be the same. This machine is "".
func machineOf(site string) string {
	if !strings.Contains(site, "://") && site != RuntimeKubernetes || strings.HasPrefix(site, "unix://") {
		return ""
	}
	return site
}
