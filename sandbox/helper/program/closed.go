//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// awaitClosed readies a pod for its command. With no patience it leaves the network alone.
func awaitClosed(patience time.Duration) error {
	err := seal(wire.SealedFile)
	if err == nil && patience > 0 {
		err = awaitSilence(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"), patience)
	}
	return err
}

// seal makes a file in a folder with no permissions. The sandbox has that read-only, and so cannot give it any.
func seal(file string) error {
	folder := path.Dir(file)
	_ = os.Chmod(folder, 0o700) // a pod that is started again has it already
	return errors.Join(os.MkdirAll(folder, 0o700), os.WriteFile(file, nil, 0o600), os.Chmod(folder, 0))
}

// awaitSilence calls the one address that answers in every cluster, until it no longer does.
func awaitSilence(host, port string, patience time.Duration) error {
	if net.ParseIP(host) == nil || port == "" {
		return errors.New("the pod was not told the API server's address, so nothing shows that its network is closed")
	}
	const enough = 2 // one call may be lost on an open network
	server, dialer := net.JoinHostPort(host, port), net.Dialer{Timeout: time.Second}
	for began, unanswered := time.Now(), 0; ; time.Sleep(200 * time.Millisecond) {
		conn, err := dialer.DialContext(context.Background(), "tcp", server)
		if err != nil {
			if unanswered++; unanswered == enough {
				return nil
			}
			continue
		}
		conn.Close()
		if unanswered = 0; time.Since(began) > patience {
			return fmt.Errorf("after %s the pod can still reach the API server, so its network is open and the command was not started; "+
				"mend the network plugin, or waive unenforced_network", patience)
		}
	}
}
