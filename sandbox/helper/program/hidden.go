//go:build linux

package main

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// awaitVeils returns the folders that the warden has veiled, and calls lost if it ever gives them up.
func awaitVeils(lost func(error)) (folders []string, err error) {
	const patience = 30 * time.Second // after a restart of the engine, it may start later than the sandbox
	address := &net.UnixAddr{Name: wire.WardenSocket}
	warden, err := net.DialUnix("unixpacket", nil, address)
	for deadline := time.Now().Add(patience); err != nil; warden, err = net.DialUnix("unixpacket", nil, address) {
		if time.Sleep(5 * time.Millisecond); time.Now().After(deadline) {
			return nil, errors.New("the sandbox's warden, which keeps its files hidden, does not answer; sandform apply starts it")
		}
	}
	namespace, err := syscall.Open("/proc/self/ns/mnt", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(namespace)
	_, _, _ = warden.WriteMsgUnix([]byte{0}, syscall.UnixRights(namespace), nil) // if it has gone, the read says so
	hear := func() (string, error) {
		message := make([]byte, 16<<10)
		if size, _ := warden.Read(message); size == 0 {
			return "", errors.New("the sandbox's warden, which keeps its files hidden, has stopped, so the sandbox was ended")
		} else if message = message[:size]; message[0] == wire.CannotSetUp {
			return "", errors.New(string(message[1:]))
		}
		return string(message), nil
	}
	for {
		folder, err := hear()
		if err != nil {
			return nil, err
		} else if folder[0] == wire.SetUp {
			break
		}
		folders = append(folders, folder)
	}
	go func() {
		_, err := hear()
		lost(err)
	}()
	return folders, reenter()
}

// reenter takes the working directory afresh, since it may lie under a veil that was not there when it was entered.
func reenter() error {
	dir, err := syscall.Getwd()
	if err != nil {
		return err
	}
	return syscall.Chdir(dir)
}
