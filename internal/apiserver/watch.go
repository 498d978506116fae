package apiserver

import (
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// watchBuffer is how far a watcher may fall behind before it is closed, as on a real server.
const watchBuffer = 4096

type watcher struct {
	server  *Server
	table   *table
	matches func(Object) bool
	events  chan watch.Event
}

func (s *Server) watch(action clienttesting.Action) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, asked := s.table(action.GetResource()), action.(clienttesting.WatchAction).GetWatchRestrictions()
	matches, err := selector(t, action.GetNamespace(), asked.Labels, asked.Fields)
	if err != nil {
		return nil, err
	}
	backlog, err := s.backlog(t, asked.ResourceVersion)
	if err != nil {
		return nil, err
	}
	w := &watcher{server: s, table: t, matches: matches, events: make(chan watch.Event, len(backlog)+watchBuffer)}
	for _, c := range backlog {
		w.send(c)
	}
	t.watchers = append(t.watchers, w)
	return w, nil
}

// backlog returns what a watch from this resourceVersion starts with.
func (s *Server) backlog(t *table, version string) ([]change, error) {
	if version != "" && version != "0" {
		revision, err := strconv.ParseUint(version, 10, 64)
		if err != nil {
			return nil, apierrors.NewBadRequest("invalid resource version " + version)
		}
		return t.since(revision)
	}
	objects, keys, err := t.at(s.revision)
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
	if i := slices.Index(w.table.watchers, w); i >= 0 {
		w.table.watchers = slices.Delete(w.table.watchers, i, i+1)
		close(w.events)
	}
}
