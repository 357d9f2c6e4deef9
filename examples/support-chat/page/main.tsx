import { createRoot } from "react-dom/client";
import { Approvals } from "./approvals.tsx";
import { Chats } from "./chats.tsx";
import { session, signIn, signOut } from "./session.ts";

function SignIn() {
  return (
    <main className="sign-in">
      <h1>Support</h1>
      <p>Sign in as a customer here, and as the supervisor in another tab.</p>
      {["customer-1", "customer-2", "supervisor"].map((user) => (
        <button type="button" key={user} onClick={() => signIn(user)}>
          {user}
        </button>
      ))}
    </main>
  );
}

function App() {
  if (!session) return <SignIn />;
  return (
    <div className="app">
      <header>
        <h1>Support</h1>
        <span>{session.user}</span>
        <button type="button" onClick={signOut}>
          Sign out
        </button>
      </header>
      {session.role === "approver" ? <Approvals /> : <Chats />}
    </div>
  );
}

createRoot(document.getElementById("root") as HTMLElement).render(<App />);
