package snapshot

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// isDocument leaves out hidden files, such as those that macOS adds to an archive.
func isDocument(name string) bool {
	hidden := func(part string) bool { return strings.HasPrefix(part, ".") && part != ".." }
	return hasExtension(name, ".json", ".yaml", ".yml", ".json.gz", ".yaml.gz", ".yml.gz") &&
		!slices.ContainsFunc(strings.Split(name, "/"), hidden)
}

func (d *dump) readMember(name string, file io.Reader) error {
	if err := d.readFile(&reader{Snapshot: d.Snapshot, origin: originOf(name), bundled: true}, name, file); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (d *dump) countEntry() error {
	d.entries++
	if d.entries > maxEntries {
		return errTooManyEntries
	}
	return nil
}

// readBundle returns an error if read stores nothing.
func (d *dump) readBundle(read func() error) error {
	before := d.stored
	if err := read(); err != nil || d.stored > before {
		return err
	}
	return errors.New("no .json, .yaml or .yml file in it has an object of a kind that is checked, " +
		"and an archive in it is not opened")
}

// prepareTree counts the sizes of a tree's documents, and returns the function that reads them.
func (d *dump) prepareTree(tree fs.FS) (read func() error, err error) {
	var names []string
	err = fs.WalkDir(tree, ".", func(name string, file fs.DirEntry, err error) error {
		if err := errors.Join(err, d.countEntry()); err != nil || file.IsDir() {
			return err
		}
		if !isDocument(name) {
			d.SkippedFiles++
			return nil
		}
		info, err := fs.Stat(tree, name)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && !info.Mode().IsRegular(): // a broken link, or a pipe
			d.SkippedFiles++
			return nil
		case err != nil:
			return err
		}
		if err := d.countSize(info.Size()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		names = append(names, name)
		return nil
	})
	return func() error { return d.readBundle(func() error { return d.readTree(tree, names) }) }, err
}

func (d *dump) readTree(tree fs.FS, names []string) error {
	for _, name := range names {
		file, err := tree.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(d.readMember(name, file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// readTar counts every entry toward maxDumpSize, since it must unpack those that it skips too.
func (d *dump) readTar(name string, file io.Reader) error {
	content, err := d.unpack(name, file)
	if err != nil {
		return err
	}
	archive := tar.NewReader(content)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, content) // up to gzip's checksum
			return err
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("it is truncated: the archive does not end")
		}
		if err := errors.Join(err, d.countEntry()); err != nil {
			return err
		}
		switch name := path.Clean(header.Name); {
		case header.Size > d.left:
			return fmt.Errorf("%s: %w", name, errDumpTooLarge)
		case header.Typeflag == tar.TypeDir:
		case header.Typeflag == tar.TypeReg && isDocument(name):
			if err := d.readMember(name, archive); err != nil {
				return err
			}
		default:
			d.SkippedFiles++
			d.left -= header.Size
		}
	}
}
