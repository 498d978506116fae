//go:build linux

// Command sandbox runs a program, such as a kubelet, where it cannot change this machine:
//
//	sandbox -dir FOLDER [-forward 127.0.0.1:PORT] PROGRAM [ARGUMENT...]
//
// The program is root in namespaces of its own. Outside them it is the caller, or nobody if the caller is root.
// It can write only to the folder and to an empty /run, /var/lib and /var/log. Its network is a loopback
// device, which also has the address 192.0.2.1. If any of that is unavailable, the program does not start.
//
// On SIGTERM, sandbox kills all that is inside and waits until it has gone.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

var (
	dir     = flag.String("dir", "", "The folder that the program may write to.")
	forward = flag.String("forward", "", "A loopback address that the program may connect to.")
)

// outerNamespaces is the environment variable that tells the process inside which namespaces it must have left.
const outerNamespaces = "SANDBOX_OUTER_NAMESPACES"

const nobody = 65534

func main() {
	log.SetFlags(0)
	flag.Parse()
	runtime.LockOSThread() // Pdeathsig and no_new_privs belong to a thread
	var err error
	switch outer, isInside := os.LookupEnv(outerNamespaces); {
	case !filepath.IsAbs(*dir) || flag.NArg() == 0:
		err = errors.New("it needs -dir with an absolute path, and a program")
	case isInside:
		err = runInside(strings.Fields(outer))
	default:
		err = runOutside()
	}
	if err != nil {
		log.Fatal("sandbox: ", err)
	}
}

// runOutside starts this program again, in new namespaces.
func runOutside() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	outer, err := namespaces()
	if err != nil {
		return err
	}
	uid, gid := os.Geteuid(), os.Getegid()
	isRoot := uid == 0
	if isRoot { // who could write to /proc/sys from any namespace
		uid, gid = nobody, nobody
	}
	if *forward != "" {
		listener, err := listenForInside(uid, gid)
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }() // which removes the socket
		go relay(listener, "tcp", *forward)
	}

	inside := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	inside.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", outerNamespaces + "=" + strings.Join(outer, " ")}
	inside.Stdout, inside.Stderr = os.Stdout, os.Stderr
	inside.SysProcAttr = asRootOfNewUserNamespace(uid, gid, syscall.CLONE_NEWNS|syscall.CLONE_NEWNET|
		syscall.CLONE_NEWPID|syscall.CLONE_NEWCGROUP|syscall.CLONE_NEWUTS|syscall.CLONE_NEWIPC)
	inside.SysProcAttr.GidMappingsEnableSetgroups = isRoot // to drop root's groups
	if err := inside.Start(); err != nil {
		return fmt.Errorf("make namespaces (does this system allow unprivileged user namespaces?): %w", err)
	}
	if err := inside.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// runInside is the first process of the new namespaces. All the others end with it.
func runInside(outer []string) error {
	if err := confine(outer); err != nil {
		return fmt.Errorf("refusing to start %s: %w", flag.Arg(0), err)
	}
	if *forward != "" {
		listener, err := net.Listen("tcp", *forward)
		if err != nil {
			return err
		}
		go relay(listener, "unix", relaySocket())
	}
	program := exec.Command(flag.Arg(0), flag.Args()[1:]...)
	program.Dir = *dir
	program.Stdout, program.Stderr = os.Stdout, os.Stderr
	// From a further user namespace, the program cannot make the mounts writable again.
	program.SysProcAttr = asRootOfNewUserNamespace(0, 0, syscall.CLONE_NEWNS)
	program.SysProcAttr.Credential.NoSetGroups = true
	return program.Run()
}

func asRootOfNewUserNamespace(uid, gid int, otherNamespaces uintptr) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | otherNamespaces,
		UidMappings: []syscall.SysProcIDMap{{HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: gid, Size: 1}},
		Credential:  &syscall.Credential{},
		Pdeathsig:   syscall.SIGKILL,
	}
}
