// The frame around every page, and the choice of page.

import { useLayoutEffect, useRef } from "preact/hooks";
import { Actions } from "../actions/dialog";
import { signOut } from "../api/session";
import { forget } from "../charts/history";
import { Health, HealthBadge, Trouble, useClusterReading } from "../cluster/health";
import { ClusterPage } from "../cluster/page";
import { GroupList } from "../groups/list";
import { GroupPage } from "../groups/page";
import { KeysPage } from "../keys/page";
import { ManifestPage } from "../manifest/page";
import { DeadLettersPage } from "../queues/dead-letters-page";
import { QueueList } from "../queues/list";
import { QueuePage } from "../queues/page";
import { SchedulesPage } from "../schedules/page";
import { useStore } from "../store";
import { TopicList } from "../topics/list";
import { TopicPage } from "../topics/page";
import { addressOf, route, type Section, SECTIONS } from "./route";

function pageOf(section: Section, name: string) {
  switch (section) {
    case "queues": return name ? <QueuePage key={name} name={name} /> : <QueueList />;
    case "dead-letters": return <DeadLettersPage chosen={name} />;
    case "topics": return name ? <TopicPage key={name} name={name} /> : <TopicList />;
    case "groups": return name ? <GroupPage key={name} name={name} /> : <GroupList />;
    case "schedules": return <SchedulesPage />;
    case "manifest": return <ManifestPage />;
    case "keys": return <KeysPage />;
    case "cluster": return <ClusterPage />;
  }
}

export function Shell({ keyName }: { keyName: string }) {
  const { section, name, query } = useStore(route);
  const main = useRef<HTMLElement>(null);
  // Coming back to a list finds it as it was left.
  const lastQueries = useRef(new Map<Section, URLSearchParams>()).current;
  if (!name) lastQueries.set(section, query);

  useLayoutEffect(() => forget, []);
  useLayoutEffect(() => {
    document.title = `${name || SECTIONS[section]} · fabriq`;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [section, name]);

  return (
    <Health.Provider value={useClusterReading()}>
      <header>
        <span class="brand"><img src="icon.svg" alt="" />fabriq</span>
        <nav aria-label="Pages">
          {(Object.keys(SECTIONS) as Section[]).map((each) => (
            <a href={addressOf(each, "", lastQueries.get(each))} aria-current={each === section ? "page" : undefined}>
              {SECTIONS[each]}
            </a>
          ))}
        </nav>
        <a id="health" href="#/cluster"><HealthBadge /></a>
        <span id="key-name" class="muted">{keyName}</span>
        <button class="quiet" onClick={() => signOut()}>Sign out</button>
      </header>
      <div id="trouble" role="alert"><Trouble /></div>
      <main ref={main} tabIndex={-1}>{pageOf(section, name)}</main>
      <Actions />
    </Health.Provider>
  );
}
