package snapshot

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// The limits for all paths together.
const (
	maxDumpSize = 8 << 30 // of what is unpacked or read
	maxEntries  = 1_000_000
)

var (
	errDumpTooLarge   = fmt.Errorf("the dump takes more than %d GiB unpacked", maxDumpSize>>30)
	errTooManyEntries = fmt.Errorf("the dump has more than %d entries", maxEntries)
)

// A dump fills a snapshot from files. It writes none.
type dump struct {
	*Snapshot
	stated  int64 // the sum of the sizes that the files state, before any is read
	left    int64 // of maxDumpSize, as they are read
	entries int
	stored  int
	zips    []*zip.ReadCloser
}

// FromDump reads what kubectl get saves as JSON or YAML. A path is a file, "-" for stdin, a directory or an
// archive. If two files have an object, the later one wins.
func FromDump(paths []string, stdin io.Reader, namespace string) (*Snapshot, error) {
	d := &dump{Snapshot: empty(namespace, "the dump has none"), left: maxDumpSize}
	defer d.close()
	// Every path is measured before any is read.
	reads := make([]func() error, len(paths))
	for i, path := range paths {
		var err error
		reads[i], err = d.prepare(path, stdin)
		if err != nil {
			return nil, inPath(path, err)
		}
	}
	for i, read := range reads {
		if err := read(); err != nil {
			return nil, inPath(paths[i], err)
		}
	}
	return d.Snapshot, nil
}

func inPath(path string, err error) error {
	if path == "-" {
		path = "standard input"
	}
	return fmt.Errorf("%s: %w", path, err)
}

func (d *dump) close() {
	for _, archive := range d.zips {
		_ = archive.Close() // it was only read
	}
}

// prepare counts a path's stated size toward maxDumpSize, and returns the function that reads it.
func (d *dump) prepare(path string, stdin io.Reader) (read func() error, err error) {
	if path == "-" {
		return func() error { return d.readFile(&reader{Snapshot: d.Snapshot}, path, stdin) }, nil
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, errors.Unwrap(err) // the caller names the file
	case info.IsDir():
		return d.prepareTree(os.DirFS(path))
	case hasExtension(path, ".zip"):
		archive, err := zip.OpenReader(path)
		if err != nil {
			return nil, err
		}
		d.zips = append(d.zips, archive)
		return d.prepareTree(archive)
	}
	return func() error { return d.readPath(path) }, d.countSize(info.Size())
}

func (d *dump) countSize(size int64) error {
	if size < 0 || size > maxDumpSize-d.stated { // a zip entry's size can overflow
		return errDumpTooLarge
	}
	d.stated += size
	return nil
}

// readPath reads a single file or a tar archive.
func (d *dump) readPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	defer func() { _ = file.Close() }() // it was only read
	if hasExtension(path, ".tar", ".tar.gz", ".tgz") {
		return d.readBundle(func() error { return d.readTar(path, file) })
	}
	return d.readFile(&reader{Snapshot: d.Snapshot, origin: originOf(filepath.ToSlash(path))}, path, file)
}

func hasExtension(name string, extensions ...string) bool {
	for _, extension := range extensions {
		if strings.HasSuffix(strings.ToLower(name), extension) {
			return true
		}
	}
	return false
}
