package apiserver

import (
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

// watchBuffer is how far a watcher may fall behind before it is closed, as on a real server.
const watchBuffer = 4096

type watcher struct {
	server  *Server
	table   *table
	matches func(Object) bool
	events  chan watch.Event
	timeout *time.Timer
}

// Watch starts a watch.
func (s *Server) Watch(action clienttesting.Action) (watch.Interface, error) {
	s.guard.tell(action)
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.open(action)
	if err != nil {
		return nil, err
	}
	a := action.(clienttesting.WatchActionImpl)
	if err := validateListOptions(a.ListOptions, true); err != nil {
		return nil, err
	}
	matches, err := selector(t, a.Namespace, a.WatchRestrictions.Labels, a.WatchRestrictions.Fields)
	if err != nil {
		return nil, err
	}
	backlog, err := s.backlog(t, a.WatchRestrictions.ResourceVersion)
	if err != nil {
		return nil, err
	}
	w := &watcher{server: s, table: t, matches: matches, events: make(chan watch.Event, len(backlog)+watchBuffer)}
	for _, c := range backlog {
		w.send(c)
	}
	t.watchers = append(t.watchers, w)
	if seconds := ptr.Deref(a.ListOptions.TimeoutSeconds, 0); seconds > 0 {
		w.timeout = time.AfterFunc(time.Duration(seconds)*time.Second, w.Stop)
	}
	return w, nil
}

// backlog returns what a watch from this resourceVersion starts with.
func (s *Server) backlog(t *table, version string) ([]change, error) {
	if version != "" && version != "0" {
		revision, err := parseVersion(version)
		if err != nil {
			return nil, err
		}
		return t.since(revision)
	}
	objects, keys, err := t.at(s.revisionOf(t))
	existing := make([]change, len(keys))
	for i, key := range keys {
		existing[i].after = objects[key]
	}
	return existing, err
}

// send passes a change on, and reports whether the watcher is still open.
func (w *watcher) send(c change) bool {
	var event watch.Event
	switch was, is := w.matches(c.before), w.matches(c.after); {
	case was && is:
		event = watch.Event{Type: watch.Modified, Object: c.after.DeepCopyObject()}
	case is:
		event = watch.Event{Type: watch.Added, Object: c.after.DeepCopyObject()}
	case was:
		last := c.before.DeepCopyObject().(Object)
		last.SetResourceVersion(strconv.FormatUint(c.revision, 10))
		event = watch.Event{Type: watch.Deleted, Object: last}
	default:
		return true
	}
	select {
	case w.events <- event:
		return true
	default:
		close(w.events)
		return false
	}
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	if w.timeout != nil {
		w.timeout.Stop()
	}
	if i := slices.Index(w.table.watchers, w); i >= 0 {
		w.table.watchers = slices.Delete(w.table.watchers, i, i+1)
		close(w.events)
	}
}
