import "uplot/dist/uPlot.min.css";
import "./styles/base.css";
import "./styles/forms.css";
import "./styles/pages.css";

import { render } from "preact";
import { ignoreRepeatedPresses } from "./actions/repeats";
import { credential, ownKey } from "./api/session";
import { Gate, takeKeyFromLink } from "./shell/gate";
import { Shell } from "./shell/shell";
import { followAddress } from "./shell/route";
import { useStore } from "./store";

function Console() {
  const key = useStore(ownKey);
  return key ? <Shell key={credential.value} keyName={key.name} /> : <Gate />;
}

function readAddress() {
  takeKeyFromLink();
  followAddress();
}

ignoreRepeatedPresses();
addEventListener("hashchange", readAddress);
readAddress();
render(<Console />, document.getElementById("console")!);
